"""How the backward kernels for planes share out the gradient: in bands of input rows.

One thread zeroes a band and adds to it the part of each window that lies inside. A window that
spans two bands is visited by both, so no element has two writers. The sums are kept in scratch,
which stays in the cache and is at least float32, and are rounded once on their way out.
"""

from typing import NamedTuple

from ...backends import cpu
from ...backends.cpu import WIDE, Buffer, load_wide, splat_wide, store
from ...core.dtypes import DType
from .cpu_windows import Images, gradient_sum_dtype, longest, overlap, window

_BAND_ELEMENTS = 2**13  # with its input and gradient, a band then stays in the L2 cache
_ROWS_PER_REVISIT = 12  # rows of windows in a band, for each row that two bands visit
_LARGEST_SCRATCH = 2**18  # elements; a larger band is summed in place, if that rounds no worse


class Banding(NamedTuple):
    bands: int  # in all the images
    height: int  # in rows of windows
    in_scratch: bool


class Band(NamedTuple):
    image: int
    first: int  # the rows of windows that touch it
    last: int
    start: int  # its place in x and in the gradient
    size: int


def divide(images: Images, dtype: DType) -> tuple[Banding, cpu.Scratch | None]:
    """The bands, and the scratch to sum them in unless the gradient itself will do."""
    rows, columns = images.rows, images.columns
    pitch = columns.size
    step = rows.stride or -(-rows.size // rows.out)
    height = max(_BAND_ELEMENTS // (step * pitch), _ROWS_PER_REVISIT * (overlap(rows) - 1), 1)
    bands = images.size // (rows.size * pitch) * -(-rows.out // height)
    terms, wide = overlap(rows) * overlap(columns), gradient_sum_dtype(images, dtype)
    size = min(height * step + longest(rows), rows.size) * pitch
    if size > _LARGEST_SCRATCH and (terms == 1 or wide == dtype):
        return Banding(bands, height, False), None
    return Banding(bands, height, True), cpu.Scratch(size, wide)


@cpu.helper
def open_band(item: int, images: Images, banding: Banding, sums: Buffer) -> tuple[Band, Buffer]:
    """The band, and its zeroed sums. `sums` is the scratch, or else the gradient."""
    rows, pitch = images.rows, images.columns.size
    image, number = divmod(item, -(-rows.out // banding.height))
    first, last = number * banding.height, min((number + 1) * banding.height, rows.out)
    top = window(rows, first, False)[0]
    bottom = window(rows, last, False)[0] if last < rows.out else rows.size
    while first > 0 and window(rows, first - 1, False)[1] > top:
        first -= 1
    band = Band(image, first, last, (image * rows.size + top) * pitch, (bottom - top) * pitch)
    if not banding.in_scratch:
        sums += band.start
    for i in range(0, band.size, WIDE):
        store(sums, i, splat_wide(0, sums), band.size - i)
    return band, sums


@cpu.helper
def close_band(band: Band, banding: Banding, sums: Buffer, grad_x: Buffer) -> None:
    if banding.in_scratch:
        for i in range(0, band.size, WIDE):
            store(grad_x, band.start + i, load_wide(sums, i), band.size - i)
