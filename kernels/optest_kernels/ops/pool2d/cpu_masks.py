"""A max pool that keeps its winners in a mask, and the gradient from that mask."""

from collections.abc import Callable

from ...backends import cpu
from ...backends.cpu import WIDE, Buffer, Slot, convert, load_wide, splat_wide, store
from ...backends.products import LONGEST_SUM
from ...core import registry
from ...core.dtypes import FLOAT64, FLOATS, Array, accumulator
from ...core.kernel import Staged
from .cpu_windows import Images, images_of, window
from .cpu_winners import of_channels, of_columns, of_plane
from .op import PoolPlan, ScatterPlan


@registry.kernel("max_pool2d_with_index", dtypes=FLOATS)
@Staged
def forward(plan: PoolPlan) -> Callable[..., None]:
    """An item of each kernel is a row of windows."""
    images, (out, mask) = images_of(plan), plan.outputs
    kernel = _by_columns if images.has_small_windows else _by_window
    if images.channels > 1:
        kernel = _by_channels
    lines, slots = (
        out.size // (images.columns.out * images.channels),
        map(Slot, (out.dtype, out.dtype, mask.dtype)),
    )
    return kernel.bind(lines, images.size + 2 * out.size, images, *slots)


@cpu.kernel
def _by_channels(
    start: int, stop: int, images: Images, x: Buffer, out: Buffer, mask: Buffer
) -> None:
    rows, columns, channels, size, _ = images
    for line in range(start, stop):
        image, row = divmod(line, rows.out)
        top, bottom, _ = window(rows, row, False)
        for column in range(columns.out):
            left, right, _ = window(columns, column, False)
            corner = top * columns.size + left
            for channel in range(0, channels, WIDE):
                at = (image * rows.size * columns.size + corner) * channels + channel
                peak, winner = of_channels(
                    x + at, bottom - top, right - left, images, size - at, mask
                )
                at = (line * columns.out + column) * channels + channel
                room = stop * columns.out * channels - at  # later pixels overwrite what runs on
                store(out, at, peak, room)
                store(mask, at, winner + corner, room)


@cpu.kernel
def _by_columns(
    start: int, stop: int, images: Images, x: Buffer, out: Buffer, mask: Buffer
) -> None:
    rows, columns, _, size, _ = images
    for line in range(start, stop):
        plane, row = divmod(line, rows.out)
        top, bottom, _ = window(rows, row, False)
        corner = (plane * rows.size + top) * columns.size
        for column in range(0, columns.out, WIDE):
            peak, winner = of_columns(x, size, corner, bottom - top, columns, column)
            at = line * columns.out + column
            store(out, at, peak, stop * columns.out - at)
            store(mask, at, convert(winner, mask) + top * columns.size, stop * columns.out - at)


@cpu.kernel
def _by_window(start: int, stop: int, images: Images, x: Buffer, out: Buffer, mask: Buffer) -> None:
    rows, columns, _, size, _ = images
    for line in range(start, stop):
        plane, row = divmod(line, rows.out)
        top, bottom, _ = window(rows, row, False)
        origin = plane * rows.size * columns.size
        for column in range(columns.out):
            left, right, _ = window(columns, column, False)
            at = origin + top * columns.size + left
            at += of_plane(x + at, bottom - top, right - left, columns.size, size - at)
            out[line * columns.out + column], mask[line * columns.out + column] = x[at], at - origin


@registry.kernel("max_pool2d_backward", dtypes=FLOATS)
def backward(plan: ScatterPlan, grad_out: Array, mask: Array, grad_x: Array) -> None:
    wide = FLOAT64 if plan.windows > LONGEST_SUM else accumulator(grad_x.dtype)
    in_place = wide == grad_x.dtype
    sums = grad_x if in_place else cpu.Scratch(plan.area * plan.channels, wide)
    sizes, work = (plan.channels, plan.windows, plan.area), grad_x.size + grad_out.size
    _scatter.run(plan.images, work, sizes, in_place, grad_out, mask, sums, grad_x)


@cpu.kernel
def _scatter(
    start: int,
    stop: int,
    sizes: tuple[int, int, int],
    in_place: bool,
    grad_out: Buffer,
    mask: Buffer,
    storage: Buffer,  # the gradient itself, or scratch for one image
    grad_x: Buffer,
) -> None:
    channels, windows, area = sizes
    size = area * channels
    for image in range(start, stop):
        sums, first = storage + image * size * in_place, image * windows * channels
        for i in range(0, size, WIDE):
            store(sums, i, splat_wide(0, sums), size - i)
        if channels == 1:
            for at in range(first, first + windows):
                sums[mask[at]] += grad_out[at]
        else:
            for at in range(first, first + windows * channels, channels):
                for channel in range(channels):
                    sums[mask[at + channel] * channels + channel] += grad_out[at + channel]
        if not in_place:
            for i in range(0, size, WIDE):
                store(grad_x, image * size + i, load_wide(sums, i), size - i)
