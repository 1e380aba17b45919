"""The source front end: CUDA C++ compiled by the host's compiler, with its instrumentation.

It finds what PTX no longer shows: a bad index within an array, an operation that C++ leaves
undefined, and an access that NVIDIA's optimiser has removed.
"""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from optest_kernels.core.cuda_program import CompileError, Program
from optest_kernels.core.cuda_signature import Signature

from . import toolchain
from .executable import SHARED_LIMIT, Executable, Frame, Storage, Variable, demangled
from .toolchain import DEVICE_HEADERS

_MAX_CODE_BYTES = 2**22  # the race detector keeps a code address in 22 bits
_DYNAMIC_SHARED = "optest_dynamic_shared"
_ENTRY = re.compile(r"_ZN6optest5entryILi(\d+)E(\w+)")
_BROKEN_BUILD = re.compile(
    r"signal terminated|No space left|out of memory"
)  # not the source's doing
_NOT_IN_WORKER = re.compile(r"malloc|calloc|free|(_Z|__nv|__tsan_atomic)\w*")
# g++ would accept these, but it would get their versions for the host's threads.
_HOST_SYNCHRONISATION = re.compile(r"<cuda/(std/)?(atomic|barrier|latch|pipeline|semaphore)>")


class _Symbol(NamedTuple):
    name: str
    value: int
    section: str
    kind: str
    size: int


def load(program: Program) -> tuple[Executable, Signature] | None:
    """The program's one kernel, or None if the source needs more than the shims in device/."""
    if any(map(_HOST_SYNCHRONISATION.search, program.fingerprint())):
        return None
    key = [*toolchain.identity(), *program.fingerprint(), Path(__file__).read_text("utf-8")]
    folder = toolchain.build_once(key, lambda folder: _build_if_possible(program, folder))
    library, listing = folder / "kernels.so", folder / "symbols.txt"
    if not listing.exists():
        return None
    symbols = _parse_symbols(listing.read_text("utf-8"))
    variables = tuple(
        Variable(symbol.value, symbol.size, storage, symbol.name)
        for symbol in symbols
        if (storage := _storage(symbol)) is not None
    )
    offset, entry = next((s.value, found) for s in symbols if (found := _ENTRY.fullmatch(s.name)))

    def frames(site: int) -> list[Frame]:
        listed = _output("addr2line", "--inlines", "--exe", library, hex(site)) if site else ""
        places = [(os.path.normpath(file), int(n)) for file, n in re.findall(r"(.*):(\d+)", listed)]
        sources = {Path(program.filename).name: program.code}
        return Frame.own(places, sources, toolchain.toolchain().foreign_folders)

    (name,) = program.kernels
    executable = Executable(name, library, offset, variables, frames, int(entry[1]) or None)
    return executable, Signature.decode(name, entry[2])


def _build_if_possible(program: Program, folder: Path) -> None:
    """A refusal is cached too, as an entry with no listing of symbols."""
    try:
        _build(program, folder)
    except CompileError as error:
        if not re.search(r"\b[Ee]rror:", str(error)) or _BROKEN_BUILD.search(str(error)):
            raise


def _build(program: Program, folder: Path) -> None:
    tools = toolchain.toolchain()
    (folder / "kernels.cpp").write_text(_translation_unit(program), "utf-8")
    flags = [
        *(f"-I{include}" for include in program.include_dirs),
        *tools.kernel_flags,
        *("-include", str(toolchain.precompiled_prelude()), "-fwhole-program", "-pipe"),
        f"-fdebug-prefix-map={folder}=.",
    ]
    tools.compile([*flags, "-fmax-errors=1", "-c", "kernels.cpp"], folder)
    undefined = [s for s in _parse_symbols(_nm(folder / "kernels.o")) if s.section == "*UND*"]
    for symbol in undefined:
        if _NOT_IN_WORKER.fullmatch(symbol.name) and symbol.kind != "TLS":
            raise CompileError(f"error: it never defines {demangled(symbol.name)}")
    # Every `extern __shared__` array, whatever its name, is the one dynamic allocation.
    aliases = [f"-Wl,--defsym={s.name}={_DYNAMIC_SHARED}" for s in undefined if s.kind == "TLS"]
    tools.compile(
        ["-shared", "-nostartfiles", "-Wl,-Bsymbolic", *aliases, "kernels.o", "-okernels.so"],
        folder,
    )
    (folder / "kernels.o").unlink()
    symbols = _nm(folder / "kernels.so")
    if max(s.value + s.size for s in _parse_symbols(symbols) if s.kind == "FUNC") > _MAX_CODE_BYTES:
        raise CompileError(f"error: it compiles to over {_MAX_CODE_BYTES >> 20} MiB")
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
            f"__attribute__((used)) __shared__ char {_DYNAMIC_SHARED}[{SHARED_LIMIT}];",
            f"OPTEST_ENTRY({program.kernels[0].lstrip('& ')})",
            "",
        ]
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
