"""matmul_v2 and mul on NumPy's BLAS."""

from functools import partial

from ...backends import blas
from ...core import registry
from ...core.dtypes import FLOATS
from . import stacks

for name in "matmul_v2", "mul":
    registry.kernel(name, dtypes=FLOATS)(partial(stacks.forward, blas.gemm))
    registry.kernel(name, dtypes=FLOATS, backward=True)(partial(stacks.backward, blas.gemm))
