"""Checks every variant of a compute kernel against a float64 reference."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optest_kernels.core.kernel import Variant
    from optest_kernels.core.place import Place

    from .adapters.support import is_bfloat16_supported, is_float16_supported
    from .emulator.host.block import emulated_cuda
    from .emulator.raw_kernel import RawKernel
    from .frontends.function import check, check_grad
    from .frontends.judge.api import judge
    from .frontends.op_test import OpTest, skip_check_grad_ci
    from .frontends.operators.checking import check_op
    from .frontends.operators.selection import variants
    from .frontends.registration import (
        known_difference,
        register_grad,
        register_kernel,
        register_op,
        register_place,
    )
    from .frontends.tracing import trace
    from .model.quantized import Quantized
    from .model.wrappers import Fixed, Indices, InOut, Offsets, OneOf
    from .running.autograd import autograd
    from .running.bridge import numpy_reference

__all__ = [
    "Fixed",
    "InOut",
    "Indices",
    "Offsets",
    "OneOf",
    "OpTest",
    "Place",
    "Quantized",
    "RawKernel",
    "Variant",
    "autograd",
    "check",
    "check_grad",
    "check_op",
    "emulated_cuda",
    "is_bfloat16_supported",
    "is_float16_supported",
    "judge",
    "known_difference",
    "numpy_reference",
    "register_grad",
    "register_kernel",
    "register_op",
    "register_place",
    "skip_check_grad_ci",
    "trace",
    "variants",
]

# pytest imports this package in every project, so each name loads on first use.
_MODULES = {
    "optest_kernels.core.kernel": "Variant",
    "optest_kernels.core.place": "Place",
    "optest.model.quantized": "Quantized",
    "optest.model.wrappers": "Fixed Indices InOut Offsets OneOf",
    "optest.running.autograd": "autograd",
    "optest.running.bridge": "numpy_reference",
    "optest.adapters.support": "is_bfloat16_supported is_float16_supported",
    "optest.frontends.op_test": "OpTest skip_check_grad_ci",
    "optest.frontends.function": "check check_grad",
    "optest.emulator.host.block": "emulated_cuda",
    "optest.emulator.raw_kernel": "RawKernel",
    "optest.frontends.operators.checking": "check_op",
    "optest.frontends.operators.selection": "variants",
    "optest.frontends.registration": "known_difference register_grad register_kernel register_op"
    " register_place",
    "optest.frontends.judge.api": "judge",
    "optest.frontends.tracing": "trace",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module 'optest' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
