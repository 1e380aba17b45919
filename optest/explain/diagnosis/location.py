"""Where the wrong elements lie."""

import numpy as np

from optest_kernels.core.dtypes import Array

from .evidence import Finding

_CHANCE = 1e-3  # a region is named only if scattered errors would fall in it less often than this
_BLOCK_WIDTHS = tuple(2**power for power in range(10, 1, -1))  # of vectors and thread blocks
_INDEX_LIMITS = {2**15: 16, 2**16: 16, 2**31: 32, 2**32: 32}  # where an index of so many bits ends
_WIDEST_BORDER = 3  # the padding of a 7x7 window
_DENSE = 0.5  # share of a region that is wrong when the region as a whole is at fault
_MOST = 0.75  # of the elements; a fault that follows the data's sign reaches about half
_LISTED = 4  # indices


def location(wrong: Array) -> Finding | None:
    count = int(np.count_nonzero(wrong))
    if wrong.size == 1:
        return None
    if count == wrong.size:
        return Finding("every element")
    if count == 1:
        position = int(wrong.argmax())
        which = {0: "the first", wrong.size - 1: "the last"}.get(position, "a single")
        return Finding(f"{which} element only")
    if found := _flat_tail(wrong, count) or _axes(wrong, count) or _border(wrong, count):
        return found
    return Finding("most elements" if count > _MOST * wrong.size else "scattered")


def indices_hit(wrong: Array, axis: int) -> Array:
    """The indices along `axis` that hold a wrong element."""
    return np.flatnonzero(wrong.any(tuple(set(range(wrong.ndim)) - {axis})))


def _beyond_chance(count: int, share: float, regions: int = 1) -> bool:
    """For `count` errors that all lie in one of `regions` regions, each `share` of the array."""
    return regions * share**count < _CHANCE


def _flat_tail(wrong: Array, count: int) -> Finding | None:
    """The end of the array as it lies in memory; whole rows are left to `_axes`."""
    start = int(wrong.argmax())
    length = wrong.size - start
    if 2 * length > wrong.size and start not in _INDEX_LIMITS:
        return None
    if count <= _DENSE * length or not _beyond_chance(count, length / wrong.size):
        return None
    text = f"the tail: the last {length:,} of {wrong.size:,} elements in memory order"
    if start in _INDEX_LIMITS and length > _BLOCK_WIDTHS[0] // 2:
        cause = f"an index that overflows {_INDEX_LIMITS[start]} bits at element {start:,}"
        return Finding(text, cause)
    if wrong.ndim == 1 or start % wrong.shape[-1] == 0:
        return None
    return Finding(text, _remainder(start, wrong.size))


def _axes(wrong: Array, count: int) -> Finding | None:
    findings = []
    for axis, size in enumerate(wrong.shape):
        hit = indices_hit(wrong, axis)
        at_an_end = len(hit) in (hit[-1] + 1, size - hit[0])
        if _beyond_chance(count, len(hit) / size, regions=1 if at_an_end else size):
            findings.append(_along(hit, size, f"axis {axis}"))
    if not any(findings):
        return None
    texts, causes = zip(*filter(None, findings), strict=True)
    return Finding("; ".join(texts), next(filter(None, causes), None))


def _along(hit: Array, size: int, axis: str) -> Finding | None:
    """What the indices `hit`, which are not all of the axis, have in common."""
    first, last, count = int(hit[0]), int(hit[-1]), len(hit)
    if count == size - first > size / 2 and not _remainder(first, size):
        return Finding(f"all of {axis} but its first {first} of {size}")
    if count == size - first:
        return Finding(f"the tail of {axis}: its last {count} of {size}", _remainder(first, size))
    if count == last + 1:
        return Finding(f"the start of {axis}: its first {count} of {size}")
    if count == 1:
        return Finding(f"only index {first} of {axis} (one channel, row or column)")
    if count == last - first + 1:
        return Finding(f"only indices {first} to {last} of {axis}")
    if (np.minimum(hit, size - 1 - hit) < min(_WIDEST_BORDER, size // 3)).all():
        return Finding(f"the border: both ends of {axis}", "the handling of padding or edges")
    step = int(np.gcd.reduce(np.diff(hit)))
    if step > 1 and count > max(2, _DENSE * size / step):
        return Finding(f"a stride of {step} along {axis}, from index {first}")
    if count <= _LISTED:
        return Finding(f"only indices {', '.join(map(str, hit))} of {axis}")
    return None


def _remainder(start: int, size: int) -> str | None:
    """The cause, if exactly the elements after the last whole block are wrong."""
    widths = [width for width in _BLOCK_WIDTHS if start == size - size % width]
    if not widths:
        return None
    blocks = f"{widths[-1]}" if len(widths) == 1 else f"{widths[-1]} to {widths[0]}"
    return f"the remainder after the last whole vector or block of {blocks} is mishandled"


def _border(wrong: Array, count: int) -> Finding | None:
    """A frame round two neighbouring axes, as in an image of either layout."""
    for axis in reversed(range(wrong.ndim - 1)):
        plane = wrong.any(tuple(set(range(wrong.ndim)) - {axis, axis + 1}))
        for width in range(1, _WIDEST_BORDER + 1):
            inside = plane[width:-width, width:-width]
            if not inside.any() and _beyond_chance(count, 1 - inside.size / plane.size):
                text = f"the border of axes {axis} and {axis + 1}, {width} wide"
                return Finding(text, "the handling of padding or edges")
    return None
