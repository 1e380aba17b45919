"""fused_conv2d in float64, one step at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..conv2d.reference import conv2d


def fused_conv2d(
    x: NDArray[np.float64],
    filter: NDArray[np.float64],
    bias: NDArray[np.float64] | None = None,
    residual: NDArray[np.float64] | None = None,
    *,
    activation: str,
    **attrs: Any,
) -> NDArray[np.float64]:
    out = conv2d(x, filter, **attrs)
    if bias is not None:
        out = out + (bias if attrs["data_format"] == "NHWC" else bias[:, None, None])
    if residual is not None:
        out = out + residual
    if activation in ("relu", "relu6"):
        out = np.where(out < 0, 0.0, out)
    if activation == "relu6":
        out = np.where(out > 6, 6.0, out)
    return out
