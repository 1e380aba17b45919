"""pool2d's backward pass where NHWC windows cover the image exactly once, as 2x2 pooling's do.

Nothing is summed, so the gradient is written straight out. An item is an output pixel.
"""

from ...backends import cpu
from ...backends.cpu import WIDE, Buffer, convert, load_wide, store, where
from ...core.dtypes import Array
from .cpu_windows import Images, images_of
from .cpu_winners import of_channels, offset_dtype
from .op import PoolPlan


def suits(plan: PoolPlan) -> bool:
    images = images_of(plan)
    return images.channels % WIDE == 0 and all(
        axis.window == axis.stride and axis.before == 0 and axis.out * axis.window == axis.size
        for axis in (images.rows, images.columns)
    )


def unpool(plan: PoolPlan, grad_out: Array, x: Array, grad_x: Array) -> None:
    images = images_of(plan)
    target = cpu.streamed(grad_x, *((grad_out, x) if plan.is_max else (grad_out,)))
    winners = cpu.Scratch(images.channels, offset_dtype(images))
    arguments = grad_out, x, target, images, winners, cpu.Const(plan.is_max)
    _unpool.run(grad_out.size // images.channels, x.size, *arguments)


@cpu.kernel
def _unpool(
    start: int,
    stop: int,
    grad_out: Buffer,
    x: Buffer,
    grad_x: Buffer,
    images: Images,
    winners: Buffer,
    is_max: int,
) -> None:
    rows, columns, channels, size, _ = images
    height, width = rows.window, columns.window
    share = convert(1 / (height * width), x)
    row, column = divmod(start, columns.out)
    for pixel in range(start, stop):
        corner = (row * height * columns.size + column * width) * channels
        if is_max:
            for channel in range(0, channels, WIDE):
                at = corner + channel
                store(
                    winners, channel, of_channels(x + at, height, width, images, size - at, winners)
                )
        for i in range(height):
            for j in range(width):
                at = (i * columns.size + j) * channels
                for channel in range(0, channels, WIDE):
                    seed = load_wide(grad_out, pixel * channels + channel)
                    seed = (
                        where(load_wide(winners, channel) == at, seed, 0)
                        if is_max
                        else seed * share
                    )
                    store(grad_x, corner + at + channel, seed)
        row, column = (row, column + 1) if column + 1 < columns.out else (row + 1, 0)
