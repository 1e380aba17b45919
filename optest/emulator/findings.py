"""Puts what the worker found into words: what, where, by which thread, and the likely cause."""

import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from optest_kernels.core.cuda_launch import Dim3, Launch

from .executable import Executable, Pointer, Storage, Variable, source_name
from .worker import Buffer, Checks, Report, shared_limit

_ACCESSES = ("read", "write", "atomic update", "atomic or volatile access")  # optest::Kind
_WRITE = _ACCESSES.index("write")
_NULL_REACH = 1 << 32  # an address below this is a null pointer plus an index
_NO_REGION, _LOCAL_REGION = -1, -2  # as in runtime/protocol.h

# Reports that have words of their own, but are of a kind with others.
_PUBLIC_KINDS = {
    "wrong_space": "out_of_bounds",
    "bad_barrier": "divergent_barrier",
    "unfilled_barrier": "divergent_barrier",
    "bad_mbarrier": "divergent_barrier",
    "bad_arrival": "divergent_barrier",
    "uneven_matrix": "divergent_warp",
    "bad_call": "crash",
}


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
    buffers: Sequence[Buffer]
    kernel: Executable
    launch: Launch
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
        return self.kernel.variables[index] if index >= 0 else None

    @property
    def pointers(self) -> list[Pointer]:
        """Those that lead to the buffer concerned, if it is one."""
        index = self.report["region"]
        pointers = self.buffers[index].pointers if 0 <= index < len(self.buffers) else []
        return sorted(pointers, key=lambda pointer: (pointer.is_stored, pointer.parameter or 0))

    def target(self) -> str:
        """The memory concerned, in words."""
        offset, region = self.report["offset"], self.report["region"]
        if region == _LOCAL_REGION:
            return f"byte {offset} of the thread's local arrays"
        if region == _NO_REGION:
            return f"address {offset % 2**64:#x}"
        if variable := self.variable:
            if variable.storage == Storage.DYNAMIC_SHARED:
                return f"byte {offset} of dynamic shared memory ({self.launch.shared_bytes} bytes)"
            space = "__device__" if variable.storage == Storage.GLOBAL else "shared"
            return _in_variable(offset, space, variable.symbol, variable.size)
        (first, *others), size = self.pointers, self.buffers[region].size
        if first.parameter is None and not first.is_stored:
            space = "__constant__" if first.is_const else "__device__"
            return _in_variable(offset, space, first.name, size)
        if first.array.dtype == "V1":  # from cudaMalloc, which knows no type
            return f"byte {offset} of {first.name} ({size} bytes)"
        index, rest = divmod(offset, first.array.itemsize)
        names = " and ".join(dict.fromkeys(pointer.name for pointer in self.pointers))
        extent = (
            f"overlapping, {size} bytes" if others else f"{first.array.size} x {first.array.dtype}"
        )
        return f"{f'byte {offset}' if rest else f'index {index}'} of {names} ({extent})"

    def who(self, prefix: str = "") -> str:
        block: Any = self.report.get(f"{prefix}block", self.report["block"])
        thread = self.report[f"{prefix}thread"]
        return (
            f"block {_coordinates(block, self.launch.grid)},"
            f" thread {_coordinates(thread, self.launch.block)}"
        )

    def trace(self, label: str, prefix: str = "") -> list[str]:
        frames = self.kernel.frames(self.report.get(f"{prefix}site", 0))
        places = [f"    {'called from' if depth else 'at'} {at}" for depth, at in enumerate(frames)]
        return [f"  {label} {self.who(prefix)}", *places]


def too_much_shared_memory(kernel: Executable, launch: Launch, size: int) -> ValueError:
    """No finding, as the driver would refuse the launch."""
    return ValueError(
        f"{kernel.name}: static and dynamic shared memory come to at least {size}"
        f" bytes; CUDA allows {shared_limit(launch)}"
    )


def explain(scene: Scene) -> Exception:
    report, launch, name = scene.report, scene.launch, scene.kernel.name
    if report["kind"] == "shared_limit":
        return too_much_shared_memory(scene.kernel, launch, report["size"])
    if report["kind"] == "read_only":
        for pointer in scene.pointers:
            if not pointer.is_const:  # the caller's mistake
                return ValueError(f"{name}: {pointer.name} is read-only, but is written")
    summary, *details = _DESCRIPTIONS[report["kind"]](scene)
    setting = f"  emulated on the CPU, with grid {launch.grid} and block {launch.block}"
    finding = Finding("\n".join([f"{name}: {summary}", *details, setting]))
    finding.kind, finding.kernel = _PUBLIC_KINDS.get(report["kind"]) or report["kind"], name
    if "thread" in report:
        finding.block = _coordinates(report["block"], launch.grid)
        finding.thread = _coordinates(report["thread"], launch.block)
        if frames := scene.kernel.frames(report["site"]):
            finding.file, finding.line, _ = frames[0]
    return finding


def _in_variable(offset: int, space: str, symbol: str, size: int) -> str:
    return f"byte {offset} of the {space} variable {source_name(symbol)!r} ({size} bytes)"


def _coordinates(linear: int, extent: Dim3) -> Dim3:
    return linear % extent[0], linear // extent[0] % extent[1], linear // (extent[0] * extent[1])


def _out_of_bounds(scene: Scene) -> list[str]:
    offset = scene.report["offset"]
    if scene.report["region"] == _NO_REGION:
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
    elif report["site"] and scene.kernel.frames(report["site"]) == scene.kernel.frames(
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


def _missing_wait(scene: Scene) -> list[str]:
    return [
        f"{scene.access} at {scene.target()}, where an asynchronous copy is still in flight",
        *scene.trace("copy started by", "other_"),
        *scene.trace(f"{_ACCESSES[scene.report['access']]} by"),
        "  the thread that copies must wait (cp.async.wait_group), and others need a barrier"
        " after that",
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
    "missing_wait": _missing_wait,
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
    "wrong_space": _plain("an instruction for global memory has a shared or local address"),
    "bad_barrier": _plain(
        "barrier {barrier} for {size} threads: barriers are numbered 0 to 15, and count whole warps"
    ),
    "unfilled_barrier": _plain(
        "divergent barrier: barrier {barrier} waits for {size} threads, and only {arrived} come"
    ),
    "bad_mbarrier": _plain(
        "an mbarrier must lie in shared memory, and be set up for 1 to 2**20 - 1 arrivals before"
        " any thread uses it"
    ),
    "bad_arrival": _plain("an arrival counts for too many at an mbarrier with {pending} pending"),
    "uneven_matrix": _plain(
        "divergent warp: every lane must give a wmma load or store the same address and stride"
    ),
    "bad_call": _plain("a call through a pointer that leads to no function"),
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
    "too_many_steps": _plain("the launch makes more accesses than it was allowed"),
    "too_long": _plain("the launch has more blocks and barriers than the emulator counts (2**30)"),
    "lost": lambda scene: [
        f"crashed: the emulator's process ended with status {scene.report['status']}"
    ],
}
