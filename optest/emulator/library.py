"""Compiles a program into a shared library, and reads what the worker needs from its symbols."""

import enum
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from optest_kernels.core.cuda_program import CompileError, Program
from optest_kernels.core.cuda_signature import Signature
from optest_kernels.core.errors import UnsupportedError

from . import toolchain
from .toolchain import DEVICE_HEADERS

DYNAMIC_SHARED_LIMIT = 163 * 1024  # what a kernel may opt in to on sm_80, which we stand in for

_MAX_CODE_BYTES = 2**22  # the race detector keeps a code address in 22 bits
_DYNAMIC_SHARED = "optest_dynamic_shared"
_ENTRY = re.compile(r"_ZN6optest5entryILi(\d+)ELi(\d+)E(\w+)")
_LONGEST_LOG = 60  # lines; the first error is the one that matters

# What the compiler's errors, or a library's undefined symbols, show of a feature that we lack.
_LACKING = {
    "tensor cores": r"tensor cores|\bwmma\b|\bnvcuda\b",
    "inline PTX": r"\basm\b|\b__asm|Assembler messages",
    "textures and surfaces": r"\b(tex|surf)[123]D",
    "launches from a kernel or from host code": r"<<<",
    "cooperative groups that work across blocks": r"cooperative.groups",
    "CUB and Thrust": r"\b(cub|thrust)(/|::)",
    "asynchronous copies": r"__pipeline_|memcpy_async",
}
_ALLOCATORS = re.compile(r"malloc|calloc|free|_Zn[wa]m\w*|_Zd[la]Pv\w*")


class Storage(enum.IntEnum):  # as in runtime/protocol.h
    GLOBAL = 0
    SHARED = 1
    DYNAMIC_SHARED = 2
    COMPILER_GUARD = 3


class Variable(NamedTuple):
    offset: int
    size: int
    storage: Storage
    symbol: str


class Entry(NamedTuple):
    offset: int
    thread_bound: int | None  # __launch_bounds__, rounded up to a power of two
    signature: Signature


class Frame(NamedTuple):
    file: str
    line: int


class _Symbol(NamedTuple):
    name: str
    value: int
    section: str
    kind: str
    size: int


@dataclass(frozen=True, eq=False)
class Library:
    program: Program
    path: Path
    entries: dict[str, Entry]
    variables: tuple[Variable, ...]

    def frames(self, site: int) -> list[Frame]:
        """The program's own lines that lead to a code offset, innermost first."""
        if not site:
            return []
        lines = _output("addr2line", "--inlines", "--exe", self.path, hex(site)).splitlines()
        found = [re.match(r"(.*):(\d+)", line) for line in lines]
        frames = [Frame(os.path.normpath(match[1]), int(match[2])) for match in found if match]
        foreign = (DEVICE_HEADERS, *toolchain.toolchain().cuda_includes, Path("/usr/include"))
        return [
            frame
            for frame in dict.fromkeys(frames)
            if frame.line and not any(Path(frame.file).is_relative_to(each) for each in foreign)
        ]

    def source_name(self, variable: Variable) -> str:
        """A variable's name as the source spells it."""
        demangled = _output("c++filt", variable.symbol).strip()
        return re.sub(r"\.\d+$", "", demangled.rpartition("::")[2])


def load(program: Program) -> Library:
    key = [*toolchain.identity(), *program.fingerprint(), Path(__file__).read_text("utf-8")]
    folder = toolchain.build_once(key, lambda folder: _build(program, folder))
    entries, variables = {}, []
    for symbol in _parse_symbols((folder / "symbols.txt").read_text("utf-8")):
        if entry := _ENTRY.fullmatch(symbol.name):
            kernel, bound = program.kernels[int(entry[1])], int(entry[2])
            signature = Signature.decode(kernel, entry[3])
            entries[kernel] = Entry(symbol.value, bound or None, signature)
        elif (storage := _storage(symbol)) is not None:
            variables.append(Variable(symbol.value, symbol.size, storage, symbol.name))
    return Library(program, folder / "kernels.so", entries, tuple(variables))


def _build(program: Program, folder: Path) -> None:
    tools = toolchain.toolchain()
    (folder / "kernels.cpp").write_text(_translation_unit(program), "utf-8")
    flags = [
        *(f"-I{include}" for include in program.include_dirs),
        *tools.kernel_flags,
        *("-include", str(toolchain.precompiled_prelude()), "-fwhole-program", "-pipe"),
        f"-fdebug-prefix-map={folder}=.",
    ]
    try:
        tools.compile([*flags, "-c", "kernels.cpp"], folder)
        undefined = [s for s in _parse_symbols(_nm(folder / "kernels.o")) if s.section == "*UND*"]
        if any(_ALLOCATORS.fullmatch(symbol.name) for symbol in undefined):
            raise _lacks(program, "memory allocation in a kernel", "")
        if absent := [s.name for s in undefined if s.name.startswith("_Z") and s.kind != "TLS"]:
            raise CompileError(f"error: it never defines {_output('c++filt', absent[0])}")
        # Every `extern __shared__` array, whatever its name, is the one dynamic allocation.
        aliases = [f"-Wl,--defsym={s.name}={_DYNAMIC_SHARED}" for s in undefined if s.kind == "TLS"]
        tools.compile(
            ["-shared", "-nostartfiles", "-Wl,-Bsymbolic", *aliases, "kernels.o", "-okernels.so"],
            folder,
        )
    except CompileError as error:
        raise _explain(program, str(error)) from None
    (folder / "kernels.o").unlink()
    symbols = _nm(folder / "kernels.so")
    if max(s.value + s.size for s in _parse_symbols(symbols) if s.kind == "FUNC") > _MAX_CODE_BYTES:
        raise _lacks(program, f"room for over {_MAX_CODE_BYTES >> 20} MiB of compiled code", "")
    (folder / "symbols.txt").write_text(symbols, "utf-8")


def _translation_unit(program: Program) -> str:
    # Macros are written out, since on the command line they would spoil the precompiled prelude.
    filename = program.filename.replace("\\", "\\\\").replace('"', '\\"')
    return "\n".join(
        [
            *(macro.directive for macro in program.macros()),
            f'#line 1 "{filename}"',
            program.code,
            f'\n#line 1 "{DEVICE_HEADERS / "requested kernels"}"',
            f"__attribute__((used)) __shared__ char {_DYNAMIC_SHARED}[{DYNAMIC_SHARED_LIMIT}];",
            *(f"OPTEST_ENTRY({i}, {name.lstrip('& ')})" for i, name in enumerate(program.kernels)),
            "",
        ]
    )


def _explain(program: Program, log: str) -> Exception:
    lines = program.code.splitlines()
    blamed = re.findall(rf"^{re.escape(program.filename)}:(\d+):(?:\d+:)? [Ee]rror", log, re.M)
    quoted = [f"{n:>5} | {lines[int(n) - 1]}" for n in blamed[:1] if int(n) <= len(lines)]
    shown = "\n".join([*log.splitlines()[:_LONGEST_LOG], *(q for q in quoted if q not in log)])
    errors = [line for line in log.splitlines() if re.search(r"rror:|Assembler| \| ", line)]
    for feature, pattern in _LACKING.items():
        if re.search(pattern, "\n".join([*errors, *quoted])):
            return _lacks(program, feature, f":\n{shown}")
    if "requested kernels" in log and not blamed:
        names = ", ".join(program.kernels)
        return CompileError(
            f"{program.filename} has no __global__ function {names}; a template needs its"
            f" arguments, as in 'kernel<float>':\n{shown}"
        )
    return CompileError(f"{program.filename} does not compile for the emulator:\n{shown}")


def _lacks(program: Program, feature: str, detail: str) -> UnsupportedError:
    return UnsupportedError(
        f"the CUDA emulator does not support {feature}, which {program.filename} needs{detail}"
    )


def _storage(symbol: _Symbol) -> Storage | None:
    if symbol.name == _DYNAMIC_SHARED:
        return Storage.DYNAMIC_SHARED
    if not symbol.size:
        return None
    if symbol.name.startswith(("_ZGV", "__tls_guard")):
        return Storage.COMPILER_GUARD if symbol.kind == "TLS" else None
    if symbol.kind == "TLS":
        return Storage.SHARED
    return Storage.GLOBAL if symbol.section in (".data", ".bss") else None


def _nm(path: Path) -> str:
    return _output("nm", "--format=sysv", path)


def _parse_symbols(listing: str) -> list[_Symbol]:
    rows = [[cell.strip() for cell in line.split("|")] for line in listing.splitlines()]
    return [
        _Symbol(row[0], int(row[1] or "0", 16), row[6], row[3], int(row[4] or "0", 16))
        for row in rows
        if len(row) == 7
    ]


def _output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout
