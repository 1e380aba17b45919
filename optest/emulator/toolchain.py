"""The host compiler, and what is built with it once: the worker and the precompiled prelude."""

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from optest_kernels.core import cuda_signature, nvrtc
from optest_kernels.core.cuda_program import CompileError, cache_entry, fill, is_intact
from optest_kernels.core.errors import UnsupportedError

COMPILER_VARIABLE = "OPTEST_CXX"
DEVICE_HEADERS = Path(__file__).with_name("device")
RUNTIME = Path(__file__).with_name("runtime")
PRELUDE = "optest_prelude.h"
INSTALL = "pip install '.[emulator]' in optest's checkout"

_OLDEST_GCC = 11  # the first with the parameters that shape its thread instrumentation
_BINUTILS = ("nm", "addr2line", "c++filt")

# The worker jumps between stacks, which control-flow protection would take for an attack.
_WORKER_FLAGS = ("-std=c++17", "-O2", "-fno-exceptions", "-fcf-protection=none", "-rdynamic")
_KERNEL_FLAGS = (
    *("-std=gnu++17", "-O1", "-g1", "-fPIC", "-w", "-fno-exceptions", "-fno-rtti"),
    # As a GPU behaves: integers wrap, pointers may be recast, nothing sets errno.
    *("-fwrapv", "-fno-strict-aliasing", "-fno-math-errno"),
    # The same sums on every host, whether or not it has fused multiply-add.
    "-ffp-contract=off",
    # Shared variables are thread_local only in name.
    *("-fno-extern-tls-init", "-fno-threadsafe-statics"),
    # Template instances are private to their library, and are dropped once inlined.
    "-fno-weak",
    # A load hoisted out of its condition would be reported as a race that the source lacks.
    *("-fno-tree-loop-optimize", "-fno-tree-loop-im"),
    # A vector access must stay one access, so that even its unused parts are checked.
    "-fno-tree-sra",
    *("-U_FORTIFY_SOURCE", "-fno-stack-protector", "-fstack-clash-protection"),
    # Only for the calls that they insert; runtime/hooks.h receives them.
    "-fsanitize=thread,alignment,bounds-strict",
    # What is undefined in C++, and comes out one way on a GPU and another here.
    "-fsanitize=float-cast-overflow,integer-divide-by-zero,shift-exponent",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
)


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    version: str
    cuda_includes: tuple[Path, ...]

    @property
    def kernel_flags(self) -> list[str]:
        own = (DEVICE_HEADERS, cuda_signature.HEADER.parent)
        system = [f"-isystem{folder}" for folder in self.cuda_includes]
        return [*_KERNEL_FLAGS, *(f"-I{folder}" for folder in own), *system]

    @property
    def foreign_folders(self) -> tuple[Path, ...]:
        """Where the headers lie that are not the user's own."""
        return (Path(__file__).parent, *self.cuda_includes, Path("/usr/include"))

    def compile(
        self, arguments: Sequence[str | Path], folder: Path, compiler: Path | None = None
    ) -> None:
        done = subprocess.run(
            [compiler or self.compiler, *arguments],
            cwd=folder,
            env={**os.environ, "LC_ALL": "C"},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            raise CompileError(done.stderr)


@cache
def find_toolchain() -> Toolchain | str:
    """The toolchain, or what to install."""
    if sys.platform != "linux":
        return "the CUDA emulator runs only on Linux"
    name = os.environ.get(COMPILER_VARIABLE, "g++")
    advice = f"install g++ (apt install g++), or name one in {COMPILER_VARIABLE}"
    compiler = shutil.which(name)
    if compiler is None or not all(map(shutil.which, _BINUTILS)):
        return f"the CUDA emulator needs a C++ compiler ({name}) and binutils: {advice}"
    macros = _predefined_macros(compiler)
    if "__clang__" in macros or int(macros.get("__GNUC__", 0)) < _OLDEST_GCC:
        return f"the CUDA emulator needs GCC {_OLDEST_GCC} or newer, and {name} is not: {advice}"
    includes = _cuda_includes()
    if not includes or nvrtc.missing():
        return f"the CUDA emulator needs NVRTC and CUDA's headers: {INSTALL}"
    return Toolchain(compiler, "GCC " + macros["__VERSION__"].strip('"'), includes)


def toolchain() -> Toolchain:
    found = find_toolchain()
    if isinstance(found, str):
        raise UnsupportedError(found)
    return found


def compiler_identity() -> tuple[str, ...]:
    """It names no folder of ours, so checkouts share whatever has no path built into it."""
    return platform.machine(), toolchain().compiler, toolchain().version


@cache
def identity() -> tuple[str, ...]:
    """All that decides what CUDA C++ compiles to, beside a program's own source."""
    tools = toolchain()
    files = [*sorted(DEVICE_HEADERS.rglob("*.h")), cuda_signature.HEADER]
    cuda_version = (tools.cuda_includes[0] / "cuda_fp16.hpp").stat().st_size
    settings = (platform.machine(), repr(tools), *tools.kernel_flags, str(cuda_version))
    return (*settings, *(file.read_text("utf-8") for file in files))


def worker_executable() -> Path:
    def build(folder: Path) -> None:
        toolchain().compile([*_WORKER_FLAGS, RUNTIME / "worker.cpp", "-oworker", "-ldl"], folder)

    files = [*sorted(RUNTIME.iterdir()), DEVICE_HEADERS / "optest_abi.h"]
    sources = [file.read_text("utf-8") for file in files]
    return build_once([*compiler_identity(), *_WORKER_FLAGS, *sources], build) / "worker"


def precompiled_prelude() -> Path:
    """A header to name in -include; the compiler picks up the .gch beside it."""

    def build(folder: Path) -> None:
        (folder / "prelude.h").write_text(f"#include <{PRELUDE}>\n")
        arguments = [*toolchain().kernel_flags, "-xc++-header", "prelude.h", "-oprelude.h.gch"]
        toolchain().compile(arguments, folder)

    return build_once([*identity(), PRELUDE], build) / "prelude.h"


def build_once(key: Sequence[str], build: Callable[[Path], None]) -> Path:
    """The cache entry for `key`. Parallel test workers wait for each other, and do not repeat."""
    import fcntl  # absent on Windows, where this module must still import to say so

    entry = cache_entry("emulator", key)
    if not is_intact(entry):
        with entry.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                fill(entry, build)
            finally:  # closing is not enough: a child forked meanwhile would keep the lock
                fcntl.flock(lock, fcntl.LOCK_UN)
        entry.with_suffix(".lock").unlink(missing_ok=True)
    return entry


def _predefined_macros(compiler: str) -> dict[str, str]:
    command = [compiler, "-xc++", "-dM", "-E", os.devnull]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return {words[1]: words[2] for line in lines if len(words := line.split(maxsplit=2)) == 3}


def _cuda_includes() -> tuple[Path, ...]:
    if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.pathfinder")):
        return ()
    from cuda.pathfinder import find_nvidia_header_directory

    folders = [find_nvidia_header_directory(library) for library in ("cudart", "cccl")]
    if None in folders:
        return ()
    folders.append(find_nvidia_header_directory("nvcc"))  # where CUDA 12 keeps crt/
    found = tuple(map(Path, dict.fromkeys(filter(None, folders))))
    return found if any((folder / "crt" / "host_defines.h").exists() for folder in found) else ()
