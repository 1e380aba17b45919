"""The place `cuda_emulated`. The emulator itself loads on first use."""

import numpy as np

from optest_kernels.core import registry
from optest_kernels.core.cuda_launch import Function, LaunchingPlace
from optest_kernels.core.cuda_program import Program
from optest_kernels.core.dtypes import Array

from .toolchain import find_toolchain, toolchain

_MULTIPROCESSORS = 2  # so few that even small cases go round their grid-stride loops


class EmulatedPlace(LaunchingPlace):
    name = "cuda_emulated"
    emulated = True
    borrows = ("cuda", "plain")

    def missing(self) -> str | None:
        found = find_toolchain()
        return found if isinstance(found, str) else None

    def describe(self) -> str:
        return f"PTX for sm_80 emulated on the CPU ({toolchain().version})"

    def function(self, program: Program, kernel: str) -> Function:
        from .function import shipped_function

        return shipped_function(program, kernel)

    def is_array(self, value: object) -> bool:
        return isinstance(value, np.ndarray)

    def multiprocessors(self) -> int:
        return _MULTIPROCESSORS

    def clear(self, array: Array) -> None:
        array.fill(0)


EMULATED = EmulatedPlace()


def register() -> None:
    """The registry calls this on its first use."""
    registry.add_place(EMULATED)
