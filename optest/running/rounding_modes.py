"""Calls a function while the processor rounds every result up, and again while it rounds down."""

import ctypes
import platform
from collections.abc import Callable
from typing import TypeVar

import threadpoolctl

Result = TypeVar("Result")

# FE_UPWARD and FE_DOWNWARD of <fenv.h>, which are bits of each processor's control register.
_ARM = (0x400000, 0x800000)
_DIRECTIONS = {"x86_64": (0x800, 0x400), "aarch64": _ARM, "arm64": _ARM}


def directed_roundings(function: Callable[[], Result]) -> list[Result]:
    """One result for each direction. On an unknown processor both are rounded to nearest."""
    fenv = ctypes.CDLL(None)
    usual, results = fenv.fegetround(), []
    # The mode belongs to a thread. Others would not see it, and a new one would keep it for good.
    with threadpoolctl.threadpool_limits(1):
        for mode in _DIRECTIONS.get(platform.machine(), (usual, usual)):
            fenv.fesetround(mode)
            try:
                results.append(function())
            finally:
                fenv.fesetround(usual)
    return results
