"""State kept between calls, overwritten inputs, and strides."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .declare import BF16, F16, F32, fault, gains, normal
from .maths import add_rms_norm, conv2d, log_softmax, rms_norm, row_mean, silu, swiglu, windows2d
from .parts import blocked_matmul, inverse_rms, lane_sum, patch_conv, silu_slope, tiles, wide


def as_stored(x):
    """What a kernel reads if it takes the buffer of `x` to be dense and row-major."""
    return x.ravel("K").reshape(x.shape)


def with_dense_rows(x):
    """What a kernel reads if it takes the row stride of a matrix to be the row length."""
    if x.strides[1] != x.itemsize or x.strides[0] < x.shape[1] * x.itemsize:
        return x
    return as_strided(x, strides=(x.shape[1] * x.itemsize, x.itemsize), writeable=False)


def with_unit_step(x):
    """What a kernel reads if it takes the last stride to be one."""
    if x.strides[-1] <= x.itemsize:
        return x
    return as_strided(x, strides=(*x.strides[:-1], x.itemsize), writeable=False)


@fault("state", F16, np.matmul, normal(24, 256), normal(256, 24))
def split_k_workspace_is_not_cleared(bug, a, b, state):
    start = state.get("workspace", 0) if bug else 0
    state["workspace"] = start + blocked_matmul(a, b, 64)
    return state["workspace"]


@fault("state", F32, conv2d, normal(4, 12, 12), normal(8, 4, 3, 3, std=0.2))
def packed_weights_cached_by_shape(bug, x, weight, state):
    packed = state.setdefault(weight.shape, weight.copy()) if bug else weight
    return patch_conv(windows2d(x, 3, 1, 1), packed)


@fault("state", BF16, lambda x: abs(x).max(-1), normal(16, 256))
def absolute_maximum_is_never_reset(bug, x, state):
    start = state.get("peak", 0) if bug else 0
    state["peak"] = np.maximum(start, abs(tiles(x, 32)).max((1, 2)))
    return state["peak"]


@fault("aliasing", F16, add_rms_norm, normal(16, 128), normal(16, 128), gains(128), raw=True)
def fused_add_overwrites_the_residual(bug, x, residual, gain):
    total = wide(x) + wide(residual)
    if bug and residual.flags.writeable:
        residual[...] = total
    return total * inverse_rms(total) * wide(gain), total


@fault("state", F32, rms_norm, normal(24, 64), gains(64))
def gain_grad_buffer_is_not_zeroed(bug, dy, x, gain, state):
    rstd = inverse_rms(x)
    normed, dnormed = x * rstd, dy * gain
    state["dgain"] = (state.get("dgain", 0) if bug else 0) + (dy * normed).sum(0)
    return rstd * (dnormed - normed * row_mean(dnormed * normed)), state["dgain"]


@fault("layout", F16, np.matmul, normal(32, 48), normal(48, 40), raw=True)
def matmul_ignores_a_transposed_operand(bug, a, b):
    return blocked_matmul(wide(a), wide(as_stored(b) if bug else b), 16)


@fault("layout", BF16, swiglu, normal(24, 96), normal(24, 96), raw=True)
def swiglu_assumes_dense_rows(bug, gate, up):
    if bug:
        gate, up = with_dense_rows(gate), with_dense_rows(up)
    return silu(wide(gate)) * wide(up)


@fault("layout", F32, log_softmax, normal(24, 100), raw=True)
def log_softmax_assumes_a_unit_step(bug, x):
    return log_softmax(np.ascontiguousarray(with_unit_step(x) if bug else x))


@fault("layout", F32, lambda x: x.mean((2, 3)), normal(2, 8, 10, 10), raw=True)
def global_pool_assumes_channels_first(bug, x):
    return lane_sum((as_stored(x) if bug else x).reshape(2, 8, 100))[..., 0] / 100


@fault("layout", F32, silu, normal(32, 48), raw=True)
def silu_grad_assumes_a_dense_upstream(bug, dy, x):
    return (as_stored(dy) if bug else dy) * silu_slope(x)
