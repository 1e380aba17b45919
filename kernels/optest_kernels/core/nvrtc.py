"""Compiles CUDA source to a cubin with NVRTC, which needs no GPU.

CuPy could do this too, but it forces subnormals to flush to zero whatever the options say.
"""

import ctypes
import json
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from . import cuda_signature
from .cuda_program import CompileError, Program, cache_entry, fill
from .cuda_signature import Signature

INSTALL = "pip install '.[cuda13]' in optest's checkout, or '.[cuda12]' for an older driver"

_COMPILATION_FAILED = 6  # NVRTC_ERROR_COMPILATION
_DEFAULT_STANDARD = "-std=c++17"  # CuPy's too
# A variable whose mangled name holds a kernel's signature; it adds no code to the cubin.
_PROBE = "template <class Codes> __device__ char optest_signature_of;"


@dataclass(frozen=True)
class Compiled:
    cubin: Path
    symbols: dict[str, str]  # by name expression
    signatures: dict[str, Signature]
    log: str  # warnings, and what --ptxas-options=-v prints

    @property
    def ptx(self) -> str:
        return self.cubin.with_suffix(".ptx").read_text("utf-8")


@cache
def missing() -> str | None:
    try:
        _library()
    except (ImportError, OSError, RuntimeError):  # pathfinder's own error is a RuntimeError
        return f"NVRTC is not installed: {INSTALL}"
    return None if _toolkit_includes() else f"CUDA's headers are not installed: {INSTALL}"


def compile_program(program: Program, architecture: str) -> Compiled:
    """All of `program.kernels` for an architecture such as "sm_90", from the disk cache."""
    includes = (*program.include_dirs, *_toolkit_includes())
    options = [f"-arch={architecture}", *(f"-I{folder}" for folder in includes), *program.options]
    options.append("-default-device")  # lambdas cannot be marked __device__ here, so assume it
    if not any(option.startswith(("-std", "--std")) for option in options):
        options.append(_DEFAULT_STANDARD)
    code = _with_signature_probe(program)

    def build(folder: Path) -> None:
        _compile(program, code, options, folder)

    key = [_version(), code, *options, *program.fingerprint()]
    folder = fill(cache_entry("nvrtc", key), build)
    saved = json.loads((folder / "kernels.json").read_text("utf-8"))
    signatures = {name: Signature.decode(name, probe) for name, probe in saved["probes"].items()}
    return Compiled(folder / "kernels.cubin", saved["symbols"], signatures, saved["log"])


def _with_signature_probe(program: Program) -> str:
    """Our header and then the source, so that no macro of the program reaches the header."""
    header = cuda_signature.HEADER.read_text("utf-8").replace("#pragma once", "")
    macros = program.macros()
    hidden = [f"#undef {macro.name}" for macro in macros]
    restored = [macro.directive for macro in macros]
    return "\n".join([*hidden, header, _PROBE, *restored, "#line 1", program.code, ""])


def _compile(program: Program, code: str, options: Sequence[str], folder: Path) -> None:
    kernels = {name: name.lstrip("& ") for name in program.kernels}
    probes = {
        name: f"&optest_signature_of<decltype(optest_signature::of(&{kernel}))>"
        for name, kernel in kernels.items()
    }
    handle = c_void_p()
    _call("CreateProgram", byref(handle), code.encode(), program.filename.encode(), 0, None, None)
    try:
        for expression in dict.fromkeys([*kernels.values(), *probes.values()]):
            _call("AddNameExpression", handle, expression.encode())
        flags = (c_char_p * len(options))(*(option.encode() for option in options))
        status = _library().nvrtcCompileProgram(handle, len(options), flags)
        log = _fetch(handle, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            cause = "" if status == _COMPILATION_FAILED else f" ({_error_name(status)})"
            raise CompileError(f"{program.filename} does not compile with NVRTC{cause}:\n{log}")
        (folder / "kernels.cubin").write_bytes(_fetch(handle, "CUBIN"))
        (folder / "kernels.ptx").write_bytes(_fetch(handle, "PTX").rstrip(b"\0"))
        saved = {
            "symbols": _lowered(handle, kernels),
            "probes": _lowered(handle, probes),
            "log": log,
        }
        (folder / "kernels.json").write_text(json.dumps(saved), "utf-8")
    finally:
        _call("DestroyProgram", byref(handle))


def _lowered(handle: c_void_p, expressions: dict[str, str]) -> dict[str, str]:
    names, symbol = {}, c_char_p()
    for name, expression in expressions.items():
        _call("GetLoweredName", handle, expression.encode(), byref(symbol))
        names[name] = (symbol.value or b"").decode()
    return names


def _fetch(handle: c_void_p, what: str) -> bytes:
    size = c_size_t()
    _call(f"Get{what}Size", handle, byref(size))
    data = ctypes.create_string_buffer(size.value)
    _call(f"Get{what}", handle, data)
    return data.raw


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"nvrtc{function}")(*arguments):
        raise RuntimeError(f"nvrtc{function} failed with {_error_name(status)}")


def _error_name(status: int) -> str:
    return str(_library().nvrtcGetErrorString(status).decode())


def _version() -> str:
    major, minor = c_int(), c_int()
    _call("Version", byref(major), byref(minor))
    return f"{major.value}.{minor.value}"


@cache
def _library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    library.nvrtcGetErrorString.restype = c_char_p
    return library


@cache
def _toolkit_includes() -> tuple[str, ...]:
    from cuda.pathfinder import find_nvidia_header_directory

    # CUDA 12 keeps the crt/ headers, which cuda_fp16.h and mma.h include, in nvcc's wheel.
    runtime, *others = map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc"))
    return tuple(dict.fromkeys(filter(None, (runtime, *others)))) if runtime else ()
