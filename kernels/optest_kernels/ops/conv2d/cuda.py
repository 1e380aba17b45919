"""conv2d on our own tiled CUDA kernel."""

import math

from ...backends.cuda.contraction import contract_into
from ...backends.cuda.launch import Source, clear
from ...backends.cuda.plain import cuda_kernel
from ...core.dtypes import FLOATS, Array
from . import contractions
from .op import ConvPlan

_CONVOLVE = Source(__file__, "conv2d.cu").kernel("convolve", FLOATS)


@cuda_kernel("conv2d")
def forward(plan: ConvPlan, x: Array, filter: Array, out: Array) -> None:
    contract_into(_CONVOLVE[x.dtype], contractions.output(plan), x, filter, out)


@cuda_kernel("conv2d", backward=True)
def backward(plan: ConvPlan, dy: Array, x: Array, filter: Array, dx: Array, dfilter: Array) -> None:
    kernel, phases = _CONVOLVE[x.dtype], contractions.input_grads(plan)
    if sum(math.prod(phase.sizes[:3]) for phase in phases) < dx.size:
        clear(dx)
    for phase in phases:
        contract_into(kernel, phase, dy, filter, dx)
    contract_into(kernel, contractions.filter_grad(plan), x, dy, dfilter)
