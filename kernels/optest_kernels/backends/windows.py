"""Where a sliding window stops along one axis: the geometry that pooling and convolution share."""

from typing import NamedTuple


class Slide(NamedTuple):
    """Window i starts at i * stride - before."""

    before: int  # padding
    after: int
    windows: int


def slide(
    axis: str,
    size: int,
    span: int,
    stride: int,
    paddings: tuple[int, ...],
    algorithm: str,
    *,
    ceil_mode: bool = False,
) -> Slide:
    """Settle the padding and count the windows; ValueError if there is none.

    `span` is the window's reach, dilation included. `paddings` is (before, after), and counts only
    if `algorithm` is EXPLICIT. `ceil_mode` adds a last window that overhangs the padded input,
    unless it would start beyond the input.
    """
    before, after = paddings if algorithm == "EXPLICIT" else (0, 0)
    if algorithm == "SAME":
        needed = max((-(-size // stride) - 1) * stride + span - size, 0)
        before, after = needed // 2, needed - needed // 2
    padded = before + size + after
    count, leftover = divmod(padded - span + stride, stride)
    if ceil_mode and leftover and count * stride < before + size:
        count += 1
    if count < 1:
        raise ValueError(
            f"no window fits: along the {axis} it spans {span}, but the input has {size},"
            f" or {padded} with its padding"
        )
    return Slide(before, after, count)
