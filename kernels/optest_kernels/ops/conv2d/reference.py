"""conv2d in float64, as a sum over the filter's taps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def conv2d(
    x: NDArray[np.float64],
    filter: NDArray[np.float64],
    *,
    strides: tuple[int, int],
    paddings: tuple[int, int, int, int],
    padding_algorithm: str,
    dilations: tuple[int, int],
    groups: int,
    data_format: str,
) -> NDArray[np.float64]:
    if data_format == "NHWC":
        x = x.transpose(0, 3, 1, 2)
    batch, _, height, width = x.shape
    filters, depth, *window = filter.shape
    rows = _reads(height, window[0], strides[0], dilations[0], paddings[:2], padding_algorithm)
    columns = _reads(width, window[1], strides[1], dilations[1], paddings[2:], padding_algorithm)
    size = (rows.shape[1], columns.shape[1])

    # One row and one column of zeros, at index -1, stand for all the padding.
    padded = np.zeros((batch, groups, depth, height + 1, width + 1))
    padded[..., :-1, :-1] = x.reshape(batch, groups, depth, height, width)
    weights = filter.reshape(groups, filters // groups, depth, *window)
    out = np.zeros((batch, groups, filters // groups, size[0] * size[1]))
    for i, j in np.ndindex(*window):
        seen = padded.take(rows[i], axis=3).take(columns[j], axis=4)
        tap = np.ascontiguousarray(weights[..., i, j])
        out += tap @ seen.reshape(batch, groups, depth, size[0] * size[1])
    out = out.reshape(batch, filters, *size)
    return out.transpose(0, 2, 3, 1) if data_format == "NHWC" else out


def _reads(
    size: int, taps: int, stride: int, dilation: int, padding: tuple[int, ...], algorithm: str
) -> NDArray[Any]:
    """The index that each tap (row) reads for each output (column), or -1 in the padding."""
    reach = (taps - 1) * dilation
    if algorithm == "SAME":
        starts = np.arange(0, size, stride)
        overhang = max(starts.max(initial=0) + reach - (size - 1), 0)
        starts -= overhang // 2
    else:
        before, after = padding if algorithm == "EXPLICIT" else (0, 0)
        starts = np.arange(-before, size + after - reach, stride)
    index = starts + dilation * np.arange(taps)[:, None]
    return np.where((index >= 0) & (index < size), index, -1)
