"""Whether an error in the solution's process is the solution's fault, or a limit of ours."""

import re
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from optest.emulator.findings import Finding
from optest.emulator.host import operators
from optest.model.verdict import CheckFailure, KernelHung, KernelRaised
from optest_kernels.core.cuda_program import CompileError
from optest_kernels.core.errors import UnsupportedError

from . import real_headers

_LONGEST_MESSAGE = 1500  # characters
_SHOWN_ERRORS = 3  # of a compiler's; the later ones mostly follow from the first
_MISSING_HEADER = re.compile(r"(?<=fatal error: )\S+: No such file|cannot open source file \S+")
_NO_DEVICE = re.compile(
    r"not compiled with CUDA|NVIDIA driver|CUDA_HOME|Ninja is required|dummy base"
    r"|Could not run .* from the 'CPU' backend"
)
_NEED_A_GPU = ("cupy", "pycuda", "numba.cuda", "torch.cuda", "torch._inductor")  # as modules
_EMULATOR_LIMITS = ("too_long", "lost")  # kinds of finding that say nothing about the kernel


class SolutionFault(CheckFailure):
    """A fault that needs no comparison. Unlike an exception, it is never taken for a refusal."""

    kind: str


def fault(kind: str, message: str) -> SolutionFault:
    summary, *details = message[:_LONGEST_MESSAGE].splitlines()
    failure = SolutionFault(summary, (line.strip() for line in details))
    failure.kind = kind
    return failure


def blamed(error: BaseException, *, emulated: bool) -> Exception:
    """An exception of a class that the parent has, and that tells the engine what happened."""
    text = f"{type(error).__name__}: {error}"[:_LONGEST_MESSAGE]
    modules = [
        str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    if type(error) in (SolutionFault, UnsupportedError) and isinstance(error, Exception):
        return error
    if isinstance(error, Finding):
        if error.kind in ("timeout", "too_many_steps"):
            return KernelHung(str(error).splitlines()[0])
        is_ours = error.kind in _EMULATOR_LIMITS
        return UnsupportedError(text) if is_ours else fault(error.kind, str(error))
    if isinstance(error, SyntaxError) or "triton.compiler" in type(error).__module__:
        return fault("build", text)
    if isinstance(error, ModuleNotFoundError):
        return UnsupportedError(f"the solution needs {error.name}, which is not installed")
    if emulated and (_NO_DEVICE.search(text) or _is_beyond_emulation(error, modules)):
        return UnsupportedError(f"the solution needs what is not emulated: {text}")
    if isinstance(error, SystemExit):
        return fault("crash", f"the solution exited, with {error.code!r}")
    return KernelRaised(f"the solution raised {text}")


def _is_beyond_emulation(error: BaseException, modules: list[str]) -> bool:
    """`modules` are those of the traceback's frames."""
    # The stand-in for a stream, or for a device's properties, may lack an attribute.
    if isinstance(error, AttributeError):
        owner = type(error.obj)
        if owner is SimpleNamespace or owner.__module__.startswith("optest."):
            return True
    # A call that torch's C++ takes, but that its stand-in passed to Python in the wrong form.
    if isinstance(error, TypeError | AttributeError) and operators.__name__ in modules:
        return modules[-1].startswith("optest.")
    return any(name.startswith(_NEED_A_GPU) for name in modules)


def build_blamed(error: Exception, given: Mapping[str, Any], seconds: float) -> Exception:
    """For an extension that did not build. `given` are the arguments of torch's `_jit_compile`.

    The emulator's headers only stand in for torch's, so the real ones decide who is at fault.
    """
    log = str(error)
    if isinstance(error, UnsupportedError) or _NO_DEVICE.search(log):
        return UnsupportedError(log[:_LONGEST_MESSAGE])
    if isinstance(error, CompileError) and "stand-ins" in log and not _MISSING_HEADER.search(log):
        ours = log.partition("\n")[2]
        sources = sorted(map(Path, given["sources"]), key=lambda path: path.name not in ours)
        if not (log := real_headers.own_errors(sources[0], ours, given, seconds)):
            return UnsupportedError(
                "the emulator's headers cannot build it, and torch's own showed no error in it"
                f" within the time limit:\n{_errors_in(ours)}"
            )
    if missing := _MISSING_HEADER.search(log):
        return UnsupportedError(f"it needs a header that is not installed: {missing[0]}")
    return fault("build", f"it does not compile:\n{_errors_in(log)}")


def _errors_in(log: str) -> str:
    lines = [line for line in log.splitlines() if re.search(r"\b(error|fatal)\b ?[:#]", line)]
    return "\n".join(re.sub(r"^/\S*/", "", x) for x in lines[:_SHOWN_ERRORS]) or log
