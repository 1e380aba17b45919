"""Stands in for `paddle`, `paddle.base` and `paddle.fluid` as far as operator tests use them.

Any other name can be mentioned, as in `self.python_api = paddle.mean`, but calling it skips the
test: it would have exercised Paddle and none of our kernels.
"""

import sys
import unittest
from typing import Any, NoReturn

from . import core, translate
from .core import (
    CPUPlace,
    CUDAPlace,
    XPUPlace,
    is_compiled_with_cinn,
    is_compiled_with_cuda,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
)

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "XPUPlace",
    "core",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
]

base = fluid = framework = device = sys.modules[__name__]

_DTYPES = {translate.dtype(code).name: code for code in core.VarDesc.VarType}


class NeedsPaddle:
    """A name that only real Paddle has."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> "NeedsPaddle":
        if name.startswith(("__", "_pytest")):
            raise AttributeError(name)
        return NeedsPaddle(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise unittest.SkipTest(f"{self.__name__} is Paddle's own API, which runs no optest kernel")


def _no_effect(*args: Any, **kwargs: Any) -> None:
    """There is one execution mode here, and optest seeds each test itself."""


enable_static = disable_static = seed = set_flags = set_device = _no_effect


def in_dynamic_mode() -> bool:
    return True


def __getattr__(name: str) -> Any:
    return _DTYPES[name] if name in _DTYPES else getattr(NeedsPaddle("paddle"), name)
