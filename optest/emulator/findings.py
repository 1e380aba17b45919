"""Puts what the worker found into words: what, where, by which thread, and the likely cause."""

import linecache
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optest_kernels.core.cuda_launch import Dim3, Launch
from optest_kernels.core.cuda_signature import Argument

from .library import Frame, Library, Storage, Variable
from .worker import Buffer, Checks, Report

_ACCESSES = ("read", "write", "atomic update", "atomic or volatile access")  # optest::Kind
_WRITE = _ACCESSES.index("write")
_NULL_REACH = 1 << 32  # an address below this is a null pointer plus an index


class Finding(AssertionError):
    """An error that the emulator found in a kernel. What it could not tell is None."""

    kind: str
    kernel: str
    block: Dim3 | None = None
    thread: Dim3 | None = None
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class Scene:
    """A report, with all that is needed to read it."""

    report: Report
    library: Library
    kernel: str
    launch: Launch
    arguments: Sequence[Argument]
    buffers: Sequence[Buffer]
    checks: Checks

    @property
    def access(self) -> str:
        return f"{self.report['size']}-byte {_ACCESSES[self.report['access']]}"

    @property
    def mask(self) -> str:
        return f"{self.report['mask']:#010x}"

    @property
    def variable(self) -> Variable | None:
        index = self.report["region"] - len(self.buffers)
        return self.library.variables[index] if index >= 0 else None

    @property
    def is_shared(self) -> bool:
        return self.variable is not None and self.variable.storage != Storage.GLOBAL

    def region(self) -> tuple[str, int]:
        """The memory concerned, in words, and its size."""
        if variable := self.variable:
            if variable.storage == Storage.DYNAMIC_SHARED:
                size = self.launch.shared_bytes
                return f"dynamic shared memory ({size} bytes)", size
            space = "shared" if self.is_shared else "__device__"
            name = self.library.source_name(variable)
            return f"the {space} variable {name!r} ({variable.size} bytes)", variable.size
        buffer = self.buffers[self.report["region"]]
        names = " and ".join(f"args[{position}]" for position in sorted(buffer.positions))
        if len(buffer.positions) > 1:
            return f"{names} (overlapping, {buffer.size} bytes)", buffer.size
        array = self.arguments[buffer.positions[0]]
        return f"{names} ({array.size} x {array.dtype})", buffer.size

    def position(self) -> str:
        offset = self.report["offset"]
        if self.variable is None:
            itemsize = self.arguments[self.buffers[self.report["region"]].positions[0]].itemsize
            if offset % itemsize == 0:
                return f"index {offset // itemsize}"
        return f"byte {offset}"

    def target(self) -> str:
        if self.report["region"] < 0:
            return f"address {self.report['offset'] % 2**64:#x}"
        return f"{self.position()} of {self.region()[0]}"

    def who(self, prefix: str = "") -> str:
        block: Any = self.report.get(f"{prefix}block", self.report["block"])
        thread = self.report[f"{prefix}thread"]
        return (
            f"block {_coordinates(block, self.launch.grid)},"
            f" thread {_coordinates(thread, self.launch.block)}"
        )

    def trace(self, label: str, prefix: str = "") -> list[str]:
        frames = self.library.frames(self.report.get(f"{prefix}site", 0))
        lines = [f"  {label} {self.who(prefix)}"]
        for depth, frame in enumerate(frames):
            where = f"{'called from' if depth else 'at'} {Path(frame.file).name}:{frame.line}"
            lines.append(f"    {where}: {self._text(frame).strip()}")
        return lines

    def _text(self, frame: Frame) -> str:
        program = self.library.program
        if Path(frame.file).name == Path(program.filename).name:
            return "".join(program.code.split("\n")[frame.line - 1 : frame.line])
        linecache.checkcache(frame.file)
        return linecache.getline(frame.file, frame.line)


def explain(scene: Scene) -> Exception:
    report, launch = scene.report, scene.launch
    if report["kind"] == "shared_limit":  # the driver would refuse this launch
        return ValueError(
            f"{scene.kernel}: static and dynamic shared memory come to at least {report['size']}"
            f" bytes; CUDA allows {launch.shared_limit}"
        )
    if report["kind"] == "read_only":
        signature = scene.library.entries[scene.kernel].signature
        for position in scene.buffers[report["region"]].positions:
            if not signature.parameters[position].is_const:  # the caller's mistake
                return ValueError(f"{signature}: args[{position}] is read-only, but is written")
    summary, *details = _DESCRIPTIONS[report["kind"]](scene)
    setting = f"  emulated on the CPU, with grid {launch.grid} and block {launch.block}"
    finding = Finding("\n".join([f"{scene.kernel}: {summary}", *details, setting]))
    finding.kind, finding.kernel = report["kind"], scene.kernel
    if "thread" in report:
        finding.block = _coordinates(report["block"], launch.grid)
        finding.thread = _coordinates(report["thread"], launch.block)
        if frames := scene.library.frames(report["site"]):
            finding.file, finding.line = frames[0]
    return finding


def _coordinates(linear: int, extent: Dim3) -> Dim3:
    return linear % extent[0], linear // extent[0] % extent[1], linear // (extent[0] * extent[1])


def _out_of_bounds(scene: Scene) -> list[str]:
    offset = scene.report["offset"]
    if scene.report["region"] < 0:
        cause = "through a null pointer" if 0 <= offset < _NULL_REACH else "outside every buffer"
    else:
        cause = "before its start" if offset < 0 else "past its end"
    return [f"out-of-bounds {scene.access} at {scene.target()}, {cause}", *scene.trace("by")]


def _misaligned(scene: Scene) -> list[str]:
    size = scene.report["size"]
    return [
        f"misaligned access at {scene.target()}: the address is not a multiple of {size} bytes",
        *scene.trace("by"),
    ]


def _race(scene: Scene) -> list[str]:
    report = scene.report
    if report["other_block"] != report["block"]:
        scope, cure = "between blocks", "blocks run in any order: use an atomic, or two launches"
    elif report["access"] == report["other_access"] == _WRITE:
        scope, cure = "within a block", "two threads write there: use an atomic, or a barrier"
    elif report["site"] and scene.library.frames(report["site"]) == scene.library.frames(
        report["other_site"]
    ):
        scope = "within a block"
        cure = "threads read and write there at once: an atomic or a barrier is missing"
    else:
        scope, cure = "within a block", "a barrier (__syncthreads) is missing between the two"
    return [
        f"race {scope} on {scene.target()}",
        *scene.trace(f"{_ACCESSES[report['other_access']]} by", "other_"),
        *scene.trace(f"{_ACCESSES[report['access']]} by"),
        f"  {cure}",
    ]


def _divergent(summary: str) -> Callable[[Scene], list[str]]:
    def describe(scene: Scene) -> list[str]:
        other = "waiting elsewhere:" if scene.report["other_site"] else "already returned:"
        return [
            summary.format(scene=scene),
            *scene.trace("waiting:"),
            *scene.trace(other, "other_"),
        ]

    return describe


def _exited_source(scene: Scene) -> list[str]:
    return [
        f"divergent shuffle: the mask {scene.mask} names a lane that has returned, and it is read",
        *scene.trace("by"),
        *scene.trace("from", "other_"),
    ]


def _timeout(scene: Scene) -> list[str]:
    return [
        f"timed out: one block was still running after {scene.checks.timeout:g} s of CPU time",
        *scene.trace("in"),
        "  the loop never ends, or waits for a later block; if it is only slow, raise"
        " OPTEST_EMULATOR_TIMEOUT",
    ]


def _crash(scene: Scene) -> list[str]:
    name = signal.Signals(scene.report["signal"]).name
    return [f"crashed with {name}; a stack overflow is the usual cause", *scene.trace("in")]


def _plain(summary: str) -> Callable[[Scene], list[str]]:
    return lambda scene: [summary.format(scene=scene, **scene.report), *scene.trace("by")]


_DESCRIPTIONS: dict[str, Callable[[Scene], list[str]]] = {
    "out_of_bounds": _out_of_bounds,
    "misaligned": _misaligned,
    "race": _race,
    "exited_source": _exited_source,
    "timeout": _timeout,
    "crash": _crash,
    "divergent_barrier": _divergent(
        "divergent barrier: not every thread of the block reaches the same __syncthreads"
    ),
    "divergent_warp": _divergent(
        "divergent warp: not every lane in the mask {scene.mask} reaches the same operation"
    ),
    "read_only": lambda scene: [
        f"{scene.access} through a const pointer, at {scene.target()}",
        *scene.trace("by"),
    ],
    "uninitialized": lambda scene: [
        f"uninitialized {scene.access} at {scene.target()}, which no thread has written",
        *scene.trace("by"),
    ],
    "bad_index": _plain("out-of-bounds index {index} in a shared or local array"),
    "not_in_mask": _plain("a warp operation's mask {scene.mask} leaves out the calling lane"),
    "bad_division": _plain("integer division by zero"),
    "bad_shift": _plain("a shift by a negative count, or by the type's width or more"),
    "bad_conversion": _plain(
        "a float is NaN or out of range for the integer it is cast to, which is undefined;"
        " clamp it, or use __float2int_rz and its kin"
    ),
    "assertion": _plain("an assertion failed"),
    "trap": _plain("__trap() was called"),
    "too_long": _plain("the launch has more blocks and barriers than the emulator counts (2**30)"),
    "lost": lambda scene: [
        f"crashed: the emulator's process ended with status {scene.report['status']}"
    ],
}
