"""The place `cuda_emulated`, registered on import. The emulator itself loads on first use."""

from typing import TYPE_CHECKING

import numpy as np

from optest_kernels.core import registry
from optest_kernels.core.cuda_launch import LaunchingPlace
from optest_kernels.core.cuda_program import Program
from optest_kernels.core.dtypes import Array
from optest_kernels.core.errors import UnsupportedError

from .toolchain import find_toolchain, toolchain

if TYPE_CHECKING:
    from .function import EmulatedFunction

_MULTIPROCESSORS = 2  # so few that even small cases go round their grid-stride loops


class EmulatedPlace(LaunchingPlace):
    name = "cuda_emulated"
    emulated = True
    borrows = ("cuda", "plain")

    def missing(self) -> str | None:
        found = find_toolchain()
        return found if isinstance(found, str) else None

    def describe(self) -> str:
        return f"CUDA source emulated on the CPU ({toolchain().version})"

    def function(self, program: Program, kernel: str) -> "EmulatedFunction":
        if reason := self.missing():
            raise UnsupportedError(reason)
        from .function import EmulatedFunction

        return EmulatedFunction.of(program, kernel)

    def is_array(self, value: object) -> bool:
        return isinstance(value, np.ndarray)

    def multiprocessors(self) -> int:
        return _MULTIPROCESSORS

    def clear(self, array: Array) -> None:
        array.fill(0)


EMULATED = EmulatedPlace()
registry.add_place(EMULATED)
