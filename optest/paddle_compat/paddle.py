"""Stands in for `paddle`, `paddle.base` and `paddle.fluid` as far as operator tests use them."""

import sys
from typing import Any

from . import core, translate
from .absent import NeedsPaddle
from .core import (
    CPUPlace,
    CUDAPlace,
    XPUPlace,
    get_device_capability,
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
    "get_device_capability",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
]

base = fluid = framework = device = cuda = sys.modules[__name__]

_DTYPES = {
    translate.dtype(code).name: code
    for code in core.VarDesc.VarType
    if not translate.is_foreign(code)
}


def _no_effect(*args: Any, **kwargs: Any) -> None:
    """There is one execution mode here, and optest seeds each test itself."""


enable_static = disable_static = seed = set_flags = set_device = _no_effect
# An operator test names its inputs' placements in setUp, for a mode that is not here.
distributed = NeedsPaddle("paddle.distributed")
vars(distributed).update(Shard=_no_effect, Replicate=_no_effect)


def _current_expected_place() -> Any:
    return CUDAPlace(0) if is_compiled_with_cuda() else CPUPlace()


def in_dynamic_mode() -> bool:
    return True


in_dygraph_mode = in_pir_mode = use_pir_api = in_dynamic_mode


def __getattr__(name: str) -> Any:
    return _DTYPES[name] if name in _DTYPES else getattr(NeedsPaddle("paddle"), name)
