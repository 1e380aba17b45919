"""matmul_v2 and mul on our own tiled CUDA kernel."""

from ...backends.cuda.contraction import contract_into
from ...backends.cuda.launch import Source
from ...backends.cuda.plain import cuda_kernel
from ...core.dtypes import FLOATS, Array
from .contractions import products
from .op import MatmulPlan

_MATMUL = Source(__file__, "matmul.cu").kernel("matmul", FLOATS)


@cuda_kernel("matmul_v2", "mul")
def forward(plan: MatmulPlan, x: Array, y: Array, out: Array) -> None:
    contract_into(_MATMUL[x.dtype], products(plan).out, x, y, out)


@cuda_kernel("matmul_v2", "mul", backward=True)
def backward(plan: MatmulPlan, dout: Array, x: Array, y: Array, dx: Array, dy: Array) -> None:
    both = products(plan)
    contract_into(_MATMUL[x.dtype], both.dx, dout, y, dx)
    contract_into(_MATMUL[x.dtype], both.dy, x, dout, dy)
