"""batch_norm on cuDNN, with the operator's own momentum and biased running variance."""

from functools import lru_cache
from typing import Any

from ...backends import cudnn
from ...backends.cuda.geometry import CACHED_SHAPES, thread_each
from ...backends.cuda.launch import Source, clear, empty
from ...backends.cudnn import ONE, ZERO, cudnn_kernel
from ...backends.cudnn.api import Constant
from ...core.dtypes import FLOAT32, FLOAT64, Array
from ...core.errors import UnsupportedError
from .op import BatchNormPlan

_SOURCE = Source(__file__, "cudnn_statistics.cu")
_AFTER_TRAINING = _SOURCE.kernel("after_training", [FLOAT64, FLOAT32])
_AFTER_INFERENCE = _SOURCE.kernel("after_inference", [FLOAT64, FLOAT32])
_MAX_BATCH = 65535  # cuDNN may give each image a row of its grid, and a grid has no more


@lru_cache(CACHED_SHAPES)
def describe(plan: BatchNormPlan) -> tuple[Any, Any]:
    """The descriptors of the data, and of one value a channel."""
    if plan.training and plan.outer * plan.inner == 1:
        raise UnsupportedError("batch_norm: cuDNN needs at least 2 values in a channel to train")
    dtype = plan.outputs[0].dtype
    if plan.inner == 1:  # one tall image, so that the batch may have any size
        data = cudnn.Tensor((1, plan.channels, plan.outer, 1), dtype, channels_last=True)
    elif plan.outer <= _MAX_BATCH:
        data = cudnn.Tensor((plan.outer, plan.channels, plan.inner, 1), dtype)
    else:
        raise UnsupportedError(f"batch_norm: cuDNN takes at most {_MAX_BATCH} NCHW images")
    return data, cudnn.batch_norm_parameters(data)


@cudnn_kernel("batch_norm")
def forward(
    plan: BatchNormPlan,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    y: Array,
    *statistics: Array,
) -> None:
    data, per_channel = describe(plan)
    arguments = {
        "mode": Constant.BATCHNORM_SPATIAL,
        "alpha": ONE,
        "beta": ZERO,
        "epsilon": plan.epsilon,
        "xDesc": data,
        "x": x,
        "yDesc": data,
        "y": y,
        "bnScaleBiasMeanVarDesc": per_channel,
        "bnScale": scale,
        "bnBias": bias,
    }
    if plan.training:
        _train(plan, arguments, mean, variance, *statistics)
        return
    given = {"estimatedMean": mean, "estimatedVariance": variance}
    cudnn.run("BatchNormalizationForwardInference", x, **arguments, **given)
    shape = thread_each(plan.channels)
    _AFTER_INFERENCE[mean.dtype](*shape, mean, variance, plan.epsilon, *statistics, plan.channels)


def _train(
    plan: BatchNormPlan,
    arguments: dict[str, Any],
    mean: Array,
    variance: Array,
    mean_out: Array,
    variance_out: Array,
    saved_mean: Array,
    saved_inverse_std: Array,
) -> None:
    # With a factor of 1 cuDNN's running statistics are the batch's; it still reads the old ones.
    batch_mean, unbiased = (empty(mean, mean.shape, mean.dtype) for _ in range(2))
    clear(batch_mean)
    clear(unbiased)
    cudnn.run(
        "BatchNormalizationForwardTraining",
        arguments["x"],
        **arguments,
        exponentialAverageFactor=1.0,
        resultRunningMean=batch_mean,
        resultRunningVariance=unbiased,
        resultSaveMean=saved_mean,
        resultSaveInvVariance=saved_inverse_std,
    )
    to_biased = 1 - 1 / (plan.outer * plan.inner)
    inputs = (mean, variance, saved_mean, unbiased, to_biased, plan.momentum)
    shape = thread_each(plan.channels)
    _AFTER_TRAINING[mean.dtype](*shape, *inputs, mean_out, variance_out, plan.channels)


@cudnn_kernel("batch_norm", backward=True)
def backward(
    plan: BatchNormPlan,
    dy: Array,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    dx: Array,
    dscale: Array,
    dbias: Array,
) -> None:
    if not plan.training:
        raise UnsupportedError("batch_norm: cuDNN has a gradient only for the batch's statistics")
    data, per_channel = describe(plan)
    cudnn.run(
        "BatchNormalizationBackward",
        x,
        mode=Constant.BATCHNORM_SPATIAL,
        alphaDataDiff=ONE,
        betaDataDiff=ZERO,
        alphaParamDiff=ONE,
        betaParamDiff=ZERO,
        xDesc=data,
        x=x,
        dyDesc=data,
        dy=dy,
        dxDesc=data,
        dx=dx,
        dBnScaleBiasDesc=per_channel,
        bnScale=scale,
        dBnScaleResult=dscale,
        dBnBiasResult=dbias,
        epsilon=plan.epsilon,
        savedMean=None,  # so cuDNN computes both again
        savedInvVariance=None,
    )
