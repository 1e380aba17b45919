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

INCLUDE = Path(__file__).with_name("include")
_CUDART = Path(__file__).with_name("cudart.cpp")
_TORCH = Path(__file__).with_name("torch.cpp")
_LONGEST_LOG = 60  # lines; the first error is the one that matters
_TARGET_OPTION = re.compile(r"--?(arch|gencode|code|gpu-architecture|gpu-code|generate-code)\b(=?)")
_NVCC_FLAGS = (
    *("-gencode=arch=compute_80,code=compute_80", "--no-compress", "-lineinfo"),
    *("-Xcompiler=-fPIC", "-D__OPTEST_EMULATED__=1"),
)

# The headers of torch's and pybind11's for which optest_torch.h stands in.
_TORCH_HEADERS = (
    *("torch/extension.h", "torch/types.h", "torch/torch.h", "torch/all.h", "torch/python.h"),
    *("ATen/ATen.h", "ATen/Dispatch.h", "pybind11/pybind11.h", "pybind11/stl.h"),
    *("c10/util/Half.h", "c10/util/BFloat16.h", "c10/util/Exception.h"),
)


def load_library(
    sources: Sequence[Path],
    cuda_flags: Sequence[str],
    cpp_flags: Sequence[str],
    *,
    with_torch: bool = False,
) -> ctypes.CDLL:
    """Build the sources, or find them in the cache, and register their kernels."""
    texts = {path.absolute(): path.read_text("utf-8-sig", "replace") for path in sources}
    names = ", ".join(path.name for path in sources)
    try:
        # The C++ files go first: they are quick, and a fault in them spares the rest.
        objects = [
            _object(path, text, cuda_flags if path.suffix == ".cu" else cpp_flags, with_torch)
            for path, text in sorted(texts.items(), key=lambda each: each[0].suffix == ".cu")
        ]
        library = _linked([*objects, *_runtime_objects(with_torch)])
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


def _object(path: Path, text: str, flags: Sequence[str], with_torch: bool) -> Path:
    """Compiled from a copy, so that what is built is the text in the cache's key."""
    tools, flags = toolchain.toolchain(), whole_flags(flags)
    folders = [Path(flag[2:]) for flag in flags if flag.startswith("-I")]
    _, *included = Program(text, str(path), (), (path.parent, *folders)).fingerprint()
    key = [*_identity(), str(path), repr(flags), text, *included]
    if with_torch:
        from . import declarations  # it imports torch, which a plain program does not need

        key += declarations.identity()

    def build(folder: Path) -> None:
        quoted = str(path).replace("\\", "\\\\").replace('"', '\\"')
        copy = folder / f"source{path.suffix}"
        files = {copy.name: f'#line 1 "{quoted}"\n{text}'}
        if with_torch:
            files |= dict.fromkeys(_TORCH_HEADERS, "#include <optest_torch.h>\n")
            files |= declarations.headers([text, *included])
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content, "utf-8")
        standard = [] if any(re.match(r"--?std\b", flag) for flag in flags) else ["-std=c++17"]
        common = [f"-I{path.parent}", f"-I{folder}", *_includes(), *standard, "-w", *flags]
        common += ["-c", str(copy), "-o", "host.o"]
        if path.suffix == ".cu":
            tools.compile([f"-ccbin={tools.compiler}", *_NVCC_FLAGS, *common], folder, nvcc())
        else:
            tools.compile(["-fPIC", *common], folder)

    return toolchain.build_once(key, build) / "host.o"


def _runtime_objects(with_torch: bool) -> list[Path]:
    facts = {
        "MULTIPROCESSORS": device.MULTIPROCESSORS,
        "MEMORY_BYTES": device.MEMORY_BYTES,
        "DEVICE_NAME": f'"{device.NAME}"',
    }
    macros = [f"-DOPTEST_{name}={value}" for name, value in facts.items()]
    objects = [_object(_CUDART, _CUDART.read_text("utf-8"), macros, with_torch=False)]
    if with_torch:
        objects.append(_object(_TORCH, _TORCH.read_text("utf-8"), (), with_torch=True))
    return objects


def _linked(objects: Sequence[Path]) -> Path:
    def build(folder: Path) -> None:
        # Bound to our runtime, even in a process that has loaded NVIDIA's.
        toolchain.toolchain().compile(["-shared", "-Wl,-Bsymbolic", *objects, "-ohost.so"], folder)

    return toolchain.build_once(list(map(str, objects)), build) / "host.so"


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
    return [f"-I{folder}" for folder in (INCLUDE, python, *toolchain.toolchain().cuda_includes)]


@cache
def _identity() -> tuple[str, ...]:
    files = [Path(__file__), *sorted(INCLUDE.rglob("*.h"))]
    tools = repr(toolchain.toolchain()), str(nvcc().stat().st_size)
    return (*tools, *_includes(), *(file.read_text("utf-8") for file in files))
