"""A second opinion on an extension that does not build with the emulator's stand-ins for torch.

torch's own headers decide whether the file is at fault. To compile them takes half a minute, so
the commonest error, a name that nothing declares, is settled from their text alone.
"""

import re
import shlex
import subprocess
import sysconfig
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

from optest.emulator import toolchain
from optest.emulator.host import building

# As nvcc and g++ word it.
_UNKNOWN_NAME = re.compile(
    r"""identifier "(\w+)" is undefined|has no member (?:named )?["'](\w+)["']"""
    r"""|'(\w+)' (?:was not declared|has not been declared|is not a member|does not name)"""
)
_LINE_MARKER = re.compile(r'^# \d+ "(.*)".*$', re.MULTILINE)
# torch's CUDA headers include those of libraries that the emulator does not install.
_LIBRARY_HEADERS = {
    "cublas_v2.h": f'#include <cuda_fp16.h>\n#include "{building.INCLUDE / "cublas_v2.h"}"',
    "cublasLt.h": "typedef struct cublasLtContext* cublasLtHandle_t;",
    "cusparse.h": "typedef struct cusparseContext* cusparseHandle_t; typedef int cusparseStatus_t;",
    "cusolverDn.h": "typedef struct cusolverDnContext* cusolverDnHandle_t;",
    "cusolver_common.h": "typedef int cusolverStatus_t;",
}
_LIBRARY_NAME = re.compile(r"cublas|cusparse|cusolver|cudaDataType|CUDA_[RC]_\d", re.IGNORECASE)


def own_errors(source: Path, log: str, given: Mapping[str, Any], seconds: float) -> str:
    """The compiler's output if the file is at fault, or else nothing.

    `log` is from the build with the stand-ins, and `given` are the arguments of torch's
    `_jit_compile`.
    """
    with tempfile.TemporaryDirectory() as folder:
        for name, text in _LIBRARY_HEADERS.items():
            Path(folder, name).write_text(f"#pragma once\n{text}\n", "utf-8")
        # subprocess's own timeout would leave the programs that nvcc starts running.
        command = ["timeout", f"{seconds:f}", *_command(source, given), f"-I{folder}"]
        if _uses_a_name_that_nothing_declares(source, log, command):
            return log
        check = ["--ptx", "-o", f"{folder}/unused"] if _is_cuda(source) else ["-fsyntax-only"]
        done = _run([*command, *check])
    return done.stderr if done.returncode and _first_own_error(source, done.stderr) else ""


def _uses_a_name_that_nothing_declares(source: Path, log: str, command: list[Any]) -> bool:
    """Only the first error is trusted, since the later ones may follow from it."""
    text, first = source.read_text("utf-8", "replace"), _first_own_error(source, log)
    if not first or log.index(first) > log.index("error") or re.search(r"#\s*if", text):
        return False
    if not (unknown := _UNKNOWN_NAME.search(first)):
        return False
    name = unknown[unknown.lastindex or 0]
    done = _run([*command, "-E", "-Xcompiler=-dD" if _is_cuda(source) else "-dD"])
    _, *parts = _LINE_MARKER.split(done.stdout)
    files = zip(parts[::2], parts[1::2], strict=True)
    in_headers = any(_mentions(lines, name) for path, lines in files if path != str(source))
    return not done.returncode and not in_headers and _mentions(text, name)


def _mentions(text: str, name: str) -> bool:
    return name in text and bool(re.search(rf"\b{name}\b", text))  # the first test is quick


def _first_own_error(source: Path, log: str) -> str:
    """An error that lies only in the headers may come from this machine's mix of versions, and
    one about a library's name from the stand-in for that library."""
    found = re.search(rf"{re.escape(source.name)}[(:][\d:)]+ (fatal )?error.*", log)
    return found[0] if found and not _LIBRARY_NAME.search(found[0]) else ""


def _command(source: Path, given: Mapping[str, Any]) -> list[Any]:
    tools = toolchain.toolchain()
    folders = [*cpp_extension.include_paths(), sysconfig.get_path("include"), *tools.cuda_includes]
    words = given["extra_cuda_cflags" if _is_cuda(source) else "extra_cflags"] or ()
    own = building.whole_flags(shlex.split(" ".join(words)))
    compiler: list[Any] = [tools.compiler]
    if _is_cuda(source):
        compiler = [building.nvcc(), f"-ccbin={tools.compiler}", "-arch=compute_80"]
        compiler += cpp_extension.COMMON_NVCC_FLAGS
    return [
        *compiler,
        *(f"-I{folder}" for folder in (*folders, *(given["extra_include_paths"] or ()))),
        *(f"-DTORCH_EXTENSION_NAME={given['name']}", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", "-w"),
        *own,
        *["-std=c++20"] * (not any(re.match(r"--?std\b", flag) for flag in own)),
        source,
    ]


def _is_cuda(source: Path) -> bool:
    return source.suffix == ".cu"


def _run(command: list[Any]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, errors="replace")
