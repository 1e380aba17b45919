"""Calls a function while the processor rounds every result up, and again while it rounds down."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import threadpoolctl

Result = TypeVar("Result")

# FE_UPWARD and FE_DOWNWARD of <fenv.h>, which are bits of each processor's control register.
_ARM = (0x400000, 0x800000)
_MODES = {"x86_64": (0x800, 0x400), "aarch64": _ARM, "arm64": _ARM}.get(platform.machine(), ())
_NEAREST = 0
_FENV = ctypes.CDLL(None)


@contextmanager
def rounding(mode: int = _NEAREST) -> Iterator[None]:
    usual = _FENV.fegetround()
    _FENV.fesetround(mode)
    try:
        yield
    finally:
        _FENV.fesetround(usual)


def directed_roundings(function: Callable[[], Result]) -> list[Result]:
    """One result for each direction; none on a processor whose modes are not known."""
    # The mode belongs to a thread. Others would not see it, and a new one would keep it for good.
    with threadpoolctl.threadpool_limits(1):
        return [rounding(mode)(function)() for mode in _MODES]


def rounding_direction() -> int:
    """1 while this thread rounds up, -1 while it rounds down, and otherwise 0."""
    return dict(zip(_MODES, (1, -1), strict=False)).get(_FENV.fegetround(), 0)
