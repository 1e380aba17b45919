"""Builds whole files, host code included, with nvcc from NVIDIA's wheel. Device code stays PTX."""

import ctypes
import re
import sysconfig
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from optest_kernels.core.cuda_program import CompileError, Program
from optest_kernels.core.errors import UnsupportedError

from .. import toolchain
from ..executable import demangled
from . import device
from .runtime import RUNTIME

_INCLUDE = Path(__file__).with_name("include")
_CUDART = Path(__file__).with_name("cudart.cpp")
_LONGEST_LOG = 60  # lines; the first error is the one that matters
_TARGET_OPTION = re.compile(r"--?(arch|gencode|code|gpu-architecture|gpu-code|generate-code)\b(=?)")
_NVCC_FLAGS = (
    *("-gencode=arch=compute_80,code=compute_80", "--no-compress", "-lineinfo"),
    *("-Xcompiler=-fPIC", "-D__OPTEST_EMULATED__=1"),
)

# torch's and pybind11's headers, by the one that stands in for them.
_ALIASES = {
    "optest_torch.h": "torch/extension.h torch/types.h torch/torch.h torch/all.h torch/python.h"
    " ATen/ATen.h ATen/Dispatch.h c10/util/Half.h c10/util/BFloat16.h c10/util/Exception.h"
    " pybind11/pybind11.h pybind11/stl.h",
    "optest_torch_cuda.h": "ATen/cuda/CUDAContext.h ATen/cuda/Exceptions.h c10/cuda/CUDAGuard.h"
    " c10/cuda/CUDAStream.h c10/cuda/CUDAException.h",
}


def load_library(
    sources: Sequence[Path], cuda_flags: Sequence[str], cpp_flags: Sequence[str]
) -> ctypes.CDLL:
    """Build the sources, or find them in the cache, and register their kernels."""
    texts = {path.absolute(): path.read_text("utf-8-sig", "replace") for path in sources}
    cuda_flags, cpp_flags = whole_flags(cuda_flags), whole_flags(cpp_flags)
    folders = [Path(flag[2:]) for flag in (*cuda_flags, *cpp_flags) if flag.startswith("-I")]
    key = [*_identity(), repr((cuda_flags, cpp_flags))]
    for path, text in texts.items():
        key += Program(text, str(path), (), (path.parent, *folders)).fingerprint()

    def build(folder: Path) -> None:
        objects = [
            _compile(path, text, cuda_flags if path.suffix == ".cu" else cpp_flags, folder / str(n))
            for n, (path, text) in enumerate(texts.items())
        ]
        # Bound to our runtime, even in a process that has loaded NVIDIA's.
        objects.append(_support() / "cudart.o")
        toolchain.toolchain().compile(["-shared", "-Wl,-Bsymbolic", *objects, "-ohost.so"], folder)

    names = ", ".join(path.name for path in sources)
    try:
        library = toolchain.build_once(key, build) / "host.so"
    except CompileError as error:
        log = "\n".join(str(error).splitlines()[:_LONGEST_LOG])
        raise CompileError(
            f"{names} does not build for the emulator, whose stand-ins cover only part of torch's"
            f" C++ API and of CUDA's libraries:\n{log}"
        ) from None
    # A later extension of the same name overwrites the files, so messages quote these copies.
    RUNTIME.sources = {path.name: text for path, text in texts.items()}
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        if not (absent := re.search(r"undefined symbol: (\w+)", str(error))):
            raise
        if re.match(r"_*cu", absent[1]):
            raise UnsupportedError(
                f"the CUDA emulator does not support {absent[1]}, which {names} needs"
            ) from None
        raise CompileError(f"{names} never defines {demangled(absent[1])}") from None


def _compile(path: Path, text: str, flags: Sequence[str], stem: Path) -> Path:
    """From a copy, so that what is built is the text in the cache's key."""
    tools, copy, built = (
        toolchain.toolchain(),
        stem.with_suffix(path.suffix),
        stem.with_suffix(".o"),
    )
    quoted = str(path).replace("\\", "\\\\").replace('"', '\\"')
    copy.write_text(f'#line 1 "{quoted}"\n{text}', "utf-8")
    standard = [] if any(re.match(r"--?std\b", flag) for flag in flags) else ["-std=c++17"]
    common = [f"-I{path.parent}", f"-I{_support()}", *_includes(), *standard, "-w", *flags]
    if path.suffix == ".cu":
        own = [f"-ccbin={tools.compiler}", *_NVCC_FLAGS]
        tools.compile([*own, *common, "-c", copy, "-o", built], stem.parent, nvcc())
    else:
        tools.compile(["-fPIC", *common, "-c", copy, "-o", built], stem.parent)
    return built


def whole_flags(words: Iterable[str]) -> list[str]:
    """Each flag as one word, with folders made absolute, and none that names a target GPU."""
    flags, rest = [], iter(words)
    for word in rest:
        if target := _TARGET_OPTION.match(word):
            if target.end() == len(word):
                next(rest, None)  # its value is the next word
            continue
        flag = word + next(rest, "") if word in ("-I", "-D", "-U") else word
        flags.append(f"-I{Path(flag[2:]).absolute()}" if flag.startswith("-I") else flag)
    return flags


def nvcc() -> Path:
    """Beside the wheels' headers. One on the PATH may be of any version."""
    path = toolchain.toolchain().cuda_includes[0].parent / "bin" / "nvcc"
    if not path.exists():
        raise UnsupportedError(f"building host code needs CUDA 13's nvcc: {toolchain.INSTALL}")
    return path


def _includes() -> list[str]:
    python = Path(sysconfig.get_path("include"))
    if not (python / "Python.h").exists():
        raise UnsupportedError("building host code needs Python's headers: apt install python3-dev")
    return [f"-I{folder}" for folder in (_INCLUDE, python, *toolchain.toolchain().cuda_includes)]


@cache
def _identity() -> tuple[str, ...]:
    files = [Path(__file__), Path(device.__file__), _CUDART, *sorted(_INCLUDE.iterdir())]
    return (*toolchain.identity(), *_includes(), *(file.read_text("utf-8") for file in files))


def _support() -> Path:
    """A folder with the runtime's object file, and a header under each name in _ALIASES."""

    def build(folder: Path) -> None:
        for stand_in, names in _ALIASES.items():
            for path in (folder / name for name in names.split()):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f"#include <{stand_in}>\n")
        facts = {
            "MULTIPROCESSORS": device.MULTIPROCESSORS,
            "MEMORY_BYTES": device.MEMORY_BYTES,
            "DEVICE_NAME": f'"{device.NAME}"',
        }
        macros = [f"-DOPTEST_{name}={value}" for name, value in facts.items()]
        flags = ["-std=c++17", "-fPIC", *macros, *_includes()]
        toolchain.toolchain().compile([*flags, "-c", _CUDART], folder)

    return toolchain.build_once(_identity(), build)
