"""What the tests of the convolutions and matrix products share."""

import tracemalloc

import numpy as np
import pytest

from optest.frontends.operators import checking
from optest.frontends.operators.call import OperatorCall
from optest_kernels.core import registry
from optest_kernels.core.dtypes import as_dtype
from optest_kernels.core.kernel import Variant

from .layers import needs_onednn

each_library = pytest.mark.parametrize(
    "library", ["plain", pytest.param("onednn", marks=needs_onednn)]
)


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(as_dtype(dtype))


def in_layout(images, layout):
    """NCHW images, as a dense array in `layout`."""
    return np.ascontiguousarray(images.transpose(0, 2, 3, 1)) if layout == "NHWC" else images


def check_once(name, library, inputs, attrs):
    """Check a CPU library's outputs and gradients on these inputs alone."""
    variant = Variant("cpu", library, next(iter(inputs.values())).dtype)
    trial = OperatorCall.of(registry.op(name), variant, inputs, attrs)
    checking.check_outputs(trial, seed=0, probed=False)
    if trial.has_gradient():
        checking.check_gradients(trial, seed=0, probed=False)


def peak_bytes(call):
    """The most memory that NumPy holds during a repeat of the call, beyond what it held before."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
