"""A kernel of CUDA C++, compiled for the emulator."""

import dataclasses
import re
import struct
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from optest_kernels.core import nvrtc
from optest_kernels.core.cuda_launch import Launch
from optest_kernels.core.cuda_program import CompileError, Program
from optest_kernels.core.cuda_signature import Argument, Signature
from optest_kernels.core.errors import UnsupportedError

from . import launching, source, toolchain
from .executable import Arguments, Executable, Pointer
from .ptx.load import LoadedModule
from .worker import Checks, Races

_PTX_ONLY, _ASSEMBLED = "compute_80", "sm_80"  # for the second, ptxas judges the PTX as well
_ARCHITECTURE_OPTION = re.compile(r"-arch\b|--gpu-architecture\b")
_COMPILER_TEST = re.compile(r"__CUDACC|__NVCC__")
_LONGEST_LOG = 60  # lines; the first error is the one that matters


class RefusedSourceWarning(UserWarning):
    """The emulator ran source that NVRTC refuses, so that a GPU would not run it."""


@dataclass(frozen=True)
class EmulatedFunction:
    signature: Signature
    # Run in turn on the same inputs, each with the races to look for. The last gives the results.
    passes: Sequence[tuple[Executable, Races]]
    timeout: float | None = None

    def __call__(self, launch: Launch, arguments: Sequence[Argument]) -> None:
        __tracebackhide__ = True
        launching.require_launchable(self.passes[-1][0], launch)
        timeout, packed = self.timeout or launching.default_timeout(), self._pack(arguments)
        for kernel, races in self.passes:
            outcome = launching.rehearse(kernel, launch, packed, Checks(timeout, races))
        outcome.deliver()

    def _pack(self, arguments: Sequence[Argument]) -> Arguments:
        values, pointers = list(arguments), []
        for position, array in enumerate(arguments):
            if isinstance(array, np.ndarray):
                is_const = self.signature.parameters[position].is_const
                pointers.append(Pointer(f"args[{position}]", array, is_const, position))
                values[position] = struct.pack("=Q", array.ctypes.data)
        return Arguments(values, pointers)


@cache
def shipped_function(program: Program, kernel: str) -> EmulatedFunction:
    """One of an operator's kernels, as PTX with every check on."""
    executable, signature = _from_ptx(*_shipped_module(program), kernel)
    return EmulatedFunction(signature, [(executable, Races.ALL)])


def user_function(program: Program, check_races: bool, timeout: float | None) -> EmulatedFunction:
    """A program's one kernel. Its source is run for findings, and its PTX for results too."""
    toolchain.toolchain()  # which says what to install
    options = [option for option in program.options if not _ARCHITECTURE_OPTION.match(option)]
    program = dataclasses.replace(program, options=(*options, "-D__OPTEST_EMULATED__=1"))
    module, refusal = _compile_as_far_as_possible(program)
    ptx = module and _from_ptx(*module, program.kernels[0])
    checked = source.load(program)
    if not (final := ptx or checked):
        raise _explain(program, refusal)
    if refusal:
        message = f"a GPU would not run {program.kernels[0]}, though the emulator does: {refusal}"
        warnings.warn(message, RefusedSourceWarning, stacklevel=4)
    races = Races.ALL if check_races else Races.NONE
    passes = [(final[0], races)]
    if ptx and checked:
        # The optimiser may load early what it then leaves unused, which would look like a race.
        # So races are judged on the source alone, unless NVIDIA's compiler is shown other code.
        differs = any(map(_COMPILER_TEST.search, program.fingerprint()))
        passes = [(checked[0], races), (ptx[0], races if differs else Races.NONE)]
    return EmulatedFunction(final[1], passes, timeout)


def _module(program: Program, architecture: str) -> tuple[LoadedModule, nvrtc.Compiled]:
    with_lines = dataclasses.replace(program, options=(*program.options, "-lineinfo"))
    compiled = nvrtc.compile_program(with_lines, architecture)
    return LoadedModule(compiled.ptx, {Path(program.filename).name: program.code}), compiled


@cache
def _shipped_module(program: Program) -> tuple[LoadedModule, nvrtc.Compiled]:
    return _module(program, _PTX_ONLY)


def _compile_as_far_as_possible(
    program: Program,
) -> tuple[tuple[LoadedModule, nvrtc.Compiled] | None, str]:
    """The PTX, if there is any, and NVRTC's log if it would not make code for a GPU of it."""
    try:
        return _module(program, _ASSEMBLED), ""
    except CompileError as error:
        refusal = "\n".join(str(error).splitlines()[:_LONGEST_LOG])
    # Where only ptxas objects, the PTX shows which source line holds a later GPU's instruction.
    is_later = "not supported on .target" in refusal or "requires .target" in refusal
    return (_module(program, _PTX_ONLY) if is_later else None), refusal


def _from_ptx(
    module: LoadedModule, compiled: nvrtc.Compiled, kernel: str
) -> tuple[Executable, Signature]:
    return module.kernel(compiled.symbols[kernel], kernel), compiled.signatures[kernel]


def _explain(program: Program, refusal: str) -> Exception:
    blamed = re.findall(rf"^{re.escape(program.filename)}\((\d+)\): .*error", refusal, re.M)
    lines = program.code.split("\n")
    if any("<<<" in "".join(lines[int(number) - 1 : int(number)]) for number in blamed):
        return UnsupportedError(
            f"RawKernel does not support launches from a kernel or from host code: {refusal}"
        )
    if "__nv_name_map" in refusal and not blamed:
        return CompileError(
            f"{program.filename} has no __global__ function {program.kernels[0]}; a template needs"
            f" its arguments, as in 'kernel<float>'.\n{refusal}"
        )
    return CompileError(refusal)
