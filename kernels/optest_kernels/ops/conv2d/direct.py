"""NHWC convolution in one pass: gather a block of windows, multiply by panels, finish."""

from ...backends import cpu
from ...backends.cpu import LANES, Buffer, load, prefetch, splat, store
from ...core.dtypes import FLOAT32, Array
from .epilogue import Epilogue, Steps, finish
from .op import ConvPlan
from .panels import LINE, PANEL, STRIP, Blocks, Geometry, cut, multiply_strip

BLOCK = 2**16
MOST_ROWS = 96
FEWEST_ROWS = 54
GROUP = 2**14


def convolve(plan: ConvPlan, x: Array, panels: Array, epilogue: Epilogue, out: Array) -> None:
    work = out.size * plan.depth // LANES
    most_rows = min(max(BLOCK // plan.depth, FEWEST_ROWS), MOST_ROWS)
    blocks = cut(plan.pixels, most_rows, len(panels), cpu.thread_count(work))
    stride = (plan.depth + LANES + LINE - 1) // LINE * LINE | LINE
    scratch = cpu.Scratch(blocks.rows * stride + STRIP * PANEL, FLOAT32)
    arguments = epilogue.arguments(plan.out_channels, out)
    group = max(GROUP // (plan.depth * PANEL), 1)
    _convolve.run(
        blocks.tasks, work, x, panels, Geometry.of(plan), blocks, stride, group, scratch, *arguments
    )


@cpu.kernel
def _convolve(
    start: int,
    stop: int,
    x: Buffer,
    panels: Buffer,
    g: Geometry,
    blocks: Blocks,
    stride: int,
    group: int,
    scratch: Buffer,
    bias: Buffer,
    residual: Buffer,
    out: Buffer,
    steps: Steps,
) -> None:
    sums, windows = scratch, scratch + STRIP * PANEL
    depth = g.window_height * g.window_width * g.channels
    for task in range(start, stop):
        row_block, panel_block = divmod(task, blocks.per_row_block)
        first_pixel = row_block * blocks.rows
        pixels = min(blocks.rows, g.batch * g.out_height * g.out_width - first_pixel)
        if task == start or panel_block == 0:
            _gather(x, g, first_pixel, pixels, windows, stride)
        step = -(-PANEL * STRIP // (pixels + STRIP - 1 - (pixels - 1) % STRIP))
        first_filter = panel_block * blocks.panels * PANEL
        last_filter = min(first_filter + blocks.panels * PANEL, g.filters)
        for group_start in range(first_filter, last_filter, group * PANEL):
            group_stop = min(group_start + group * PANEL, last_filter)
            ahead = panels + group_stop * depth
            for row in range(0, pixels, STRIP):
                rows = min(STRIP, pixels - row)
                for f in range(group_start, group_stop, PANEL):
                    at = (first_pixel + row) * g.filters + f
                    for i in range(rows):
                        prefetch(out, at + i * g.filters + PANEL - 1)
                        prefetch(residual, at + i * g.filters + PANEL - 1)
                    multiply_strip(
                        windows + row * stride, stride, panels + f * depth, depth, sums, ahead, step
                    )
                    ahead += depth * step
                    for lane in range(0, min(PANEL, g.filters - f), LANES):
                        count = g.filters - f - lane
                        addend = load(bias, f + lane, count)
                        for i in range(rows):
                            biased = load(sums, i * PANEL + lane) + addend
                            finish(biased, residual, out, at + i * g.filters + lane, count, steps)


@cpu.helper
def _gather(x: Buffer, g: Geometry, first: int, count: int, windows: Buffer, stride: int) -> None:
    """Copy each pixel's window to a row of `windows`, in float32."""
    size = g.batch * g.height * g.width * g.channels
    image, position = divmod(first, g.out_height * g.out_width)
    out_y, out_x = divmod(position, g.out_width)
    for pixel in range(count):
        target = windows + pixel * stride
        left = out_x * g.stride_x - g.left
        # Side by side in the image, the taps of a row are one run of memory.
        is_one_run = g.dilation_x == 1 and left >= 0 and left + g.window_width <= g.width
        runs, run = (1, g.window_width * g.channels) if is_one_run else (g.window_width, g.channels)
        for i in range(g.window_height):
            y = out_y * g.stride_y - g.top + i * g.dilation_y
            for j in range(runs):
                column = left + j * g.dilation_x
                # Whole vectors overrun the run; the next run, or the row's spare end, takes that.
                if 0 <= y < g.height and 0 <= column < g.width:
                    at = ((image * g.height + y) * g.width + column) * g.channels
                    for k in range(0, run, LANES):
                        store(target, k, load(x, at + k, size - at - k))
                else:
                    for k in range(0, run, LANES):
                        store(target, k, splat(0, target))
                target += run
        out_x += 1
        if out_x == g.out_width:
            out_x, out_y = 0, out_y + 1
            if out_y == g.out_height:
                out_y, image = 0, image + 1
    # The last strip is multiplied whole, and stale subnormal values there would slow it down.
    for k in range(count * stride, (count + -count % STRIP) * stride):
        windows[k] = 0
