"""mean, reduce_mean and reduce_sum on CUDA."""

from ...backends.cuda import geometry
from ...backends.cuda.geometry import Axis
from ...backends.cuda.launch import Source
from ...backends.cuda.plain import cuda_kernel
from ...backends.cuda.reduction import Lines, launch_reduction, sum_into
from ...core.dtypes import FLOATS, INT32, INT64, Array, is_floating
from .op import DTYPES, MeanPlan

_SOURCE = Source(__file__, "mean.cu")
_INTEGER_MEAN = _SOURCE.kernel(
    "integer_mean",
    [
        (dtype, out, width)
        for dtype, width in geometry.with_widths([INT32, INT64])
        for out in dict.fromkeys([dtype, INT64])
    ],
)
_MEAN_GRAD = _SOURCE.kernel("mean_grad", geometry.with_widths(FLOATS))


def _lines(plan: MeanPlan) -> Lines:
    kept, reduced = (
        tuple(Axis(size, (stride,)) for size, stride in runs) for runs in (plan.kept, plan.reduced)
    )
    return Lines(kept, reduced, contiguous=not plan.kept or plan.kept[-1].stride != 1)


@cuda_kernel("mean", "reduce_mean", "reduce_sum", dtypes=DTYPES)
def forward(plan: MeanPlan, x: Array, out: Array) -> None:
    lines = _lines(plan)
    if is_floating(x.dtype):
        sum_into(out, x, lines, plan.divisor)
    else:
        width = geometry.pack_width(lines.run, x)
        launch_reduction(
            _INTEGER_MEAN[x.dtype, out.dtype, width], lines, width, (x, out, plan.divisor)
        )


@cuda_kernel("mean", "reduce_mean", "reduce_sum", backward=True)
def backward(plan: MeanPlan, dy: Array, x: Array, dx: Array) -> None:
    dy_strides = geometry.dense_strides(tuple(run.size for run in plan.kept))
    into_dy = dict.fromkeys(plan.reduced, 0) | dict(zip(plan.kept, dy_strides, strict=True))
    runs = sorted(into_dy, key=lambda run: -run.stride)
    lines = _lines(plan)
    width = geometry.pack_width(lines.run, dx, dy)
    packs = geometry.in_packs([Axis(run.size, (into_dy[run],)) for run in runs], width)
    shape, dense = geometry.thread_each(dx.size // width), not lines.contiguous
    _MEAN_GRAD[dx.dtype, width](*shape, dy, dx, geometry.walk(packs, 1), dense, float(plan.divisor))
