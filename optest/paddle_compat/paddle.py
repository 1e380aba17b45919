"""Stands in for `paddle`, `paddle.base` and `paddle.fluid` as far as operator tests use them."""

import sys
from typing import Any

from . import core, translate
from .absent import NeedsPaddle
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

_DTYPES = {
    translate.dtype(code).name: code
    for code in core.VarDesc.VarType
    if not translate.is_foreign(code)
}


def _no_effect(*args: Any, **kwargs: Any) -> None:
    """There is one execution mode here, and optest seeds each test itself."""


enable_static = disable_static = seed = set_flags = set_device = _no_effect


def in_dynamic_mode() -> bool:
    return True


def __getattr__(name: str) -> Any:
    return _DTYPES[name] if name in _DTYPES else getattr(NeedsPaddle("paddle"), name)
