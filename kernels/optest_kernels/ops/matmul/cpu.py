"""matmul_v2 and mul on NumPy's BLAS, or on our own kernels where those are faster."""

from functools import partial

from ...backends import blas, panels
from ...core import registry
from ...core.dtypes import FLOATS
from . import stacks

for name in "matmul_v2", "mul":
    for dtype in FLOATS:
        register = partial(registry.kernel, name, dtypes=[dtype], contract=panels.contract(dtype))
        register()(partial(stacks.forward, blas.gemm))
        register(backward=True, skips_gradients=True)(partial(stacks.backward, blas.gemm))
