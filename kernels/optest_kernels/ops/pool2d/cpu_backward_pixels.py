"""pool2d's backward kernel for channels last. An item is a row of the input.

Each pixel gathers from the windows that cover it, so the gradient is written once and in order,
and a store may run on into the next pixel. The rows of windows that cover the current row are kept
in a ring: their winners for a maximum, and their shares of grad_out for an average.
"""

from ...backends import cpu
from ...backends.cpu import WIDE, Buffer, convert, load_wide, splat_wide, store, where
from ...core.dtypes import INT32, INT64, Array
from .cpu_windows import Images, gradient_sum_dtype, images_of, overlap, window
from .cpu_winners import of_channels
from .op import Axis, PoolPlan

Span = tuple[int, int]


def unpool(plan: PoolPlan, grad_out: Array, x: Array, grad_x: Array) -> None:
    images = images_of(plan)
    rows, columns, channels, size, _ = images
    depth, pitch = overlap(rows), columns.size * channels
    ring = depth * (columns.out * channels + WIDE)  # each row has room to overrun
    winners = cpu.Scratch(ring * plan.is_max, INT32 if rows.size * pitch < 2**31 else INT64)
    shares = cpu.Scratch(ring * (not plan.is_max), gradient_sum_dtype(images, x.dtype))
    target = cpu.streamed(grad_x, *((grad_out, x) if plan.is_max else (grad_out,)), run=channels)
    arguments = grad_out, x, target, images, depth, winners, shares, cpu.Const(plan.is_max)
    _unpool.run(size // pitch, size + grad_out.size, *arguments)


@cpu.kernel
def _unpool(
    start: int,
    stop: int,
    grad_out: Buffer,
    x: Buffer,
    grad_x: Buffer,
    images: Images,
    depth: int,
    winners: Buffer,
    shares: Buffer,
    is_max: int,
) -> None:
    rows, columns, channels, size, _ = images
    pitch, out_pitch = columns.size * channels, columns.out * channels
    outputs, slot_size = size // (rows.size * pitch) * rows.out * out_pitch, out_pitch + WIDE
    down = 0, 0
    for line in range(start, stop):
        image, y = divmod(line, rows.size)
        ready = down[1] if y else 0
        down = _covering(rows, y, down if y else (0, 0))
        origin, first = image * rows.size * pitch, image * rows.out * out_pitch
        for row in range(max(ready, down[0]), down[1]):
            slot, at = row % depth * slot_size, first + row * out_pitch
            if is_max:
                _find_winners(x + origin, size - origin, images, row, winners + slot)
            else:
                _find_shares(grad_out + at, outputs - at, images, row, shares + slot)
        across, top_slot = (0, 0), down[0] % depth * slot_size
        for column in range(columns.size):
            across, pixel = _covering(columns, column, across), y * pitch + column * channels
            for channel in range(0, channels, WIDE):
                total, slot = splat_wide(0, shares), top_slot
                for row in range(down[0], down[1]):
                    for k in range(across[0], across[1]):
                        at = k * channels + channel
                        if is_max:
                            given = first + row * out_pitch + at
                            seed = convert(load_wide(grad_out, given, outputs - given), shares)
                            total += where(load_wide(winners, slot + at) == pixel, seed, 0)
                        else:
                            total += load_wide(shares, slot + at)
                    slot = slot + slot_size if slot + slot_size < depth * slot_size else 0
                at = origin + pixel + channel
                store(grad_x, at, total, stop * pitch - at)


@cpu.helper
def _covering(axis: Axis, position: int, earlier: Span) -> Span:
    """The range of windows that cover a position, from that of an earlier one."""
    first, last = earlier
    while last < axis.out and window(axis, last, False)[0] <= position:
        last += 1
    while first < last and window(axis, first, False)[1] <= position:
        first += 1
    return first, last


@cpu.helper
def _find_winners(x: Buffer, room: int, images: Images, row: int, winners: Buffer) -> None:
    """For a row of windows, where in the image each winner's pixel starts."""
    top, bottom, _ = window(images.rows, row, False)
    for column in range(images.columns.out):
        left, right, _ = window(images.columns, column, False)
        corner = (top * images.columns.size + left) * images.channels
        for channel in range(0, images.channels, WIDE):
            at = corner + channel
            _, winner = of_channels(x + at, bottom - top, right - left, images, room - at, winners)
            store(winners, column * images.channels + channel, winner * images.channels + corner)


@cpu.helper
def _find_shares(seeds: Buffer, room: int, images: Images, row: int, shares: Buffer) -> None:
    height = window(images.rows, row, images.counts_padding)[2]
    for column in range(images.columns.out):
        area = float(height) * window(images.columns, column, images.counts_padding)[2]
        for at in range(column * images.channels, (column + 1) * images.channels, WIDE):
            store(shares, at, convert(load_wide(seeds, at, room - at), shares) / area)
