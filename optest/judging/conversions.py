"""Casts, which have one right answer, and the inputs that tell their rounding rules apart."""

from collections.abc import Iterator

import numpy as np

from optest.model.rounding import NDArray, every_value, format_of, round_to, ulp, value_range, widen
from optest.running.buffers import bits
from optest_kernels.core.dtypes import FLOAT64, FLOATS, DType, is_floating

from .oracle import Arrays
from .statistics import sample

INTEGER_SPAN = 300  # midpoints of integers are drawn to just past the 8-bit limits


def is_conversion(inputs: Arrays, answer: NDArray, dtype: DType) -> bool:
    """Whether the reference only changes its input's dtype, or rounds it to whole numbers."""
    if len(inputs) != 1 or inputs[0].shape != answer.shape or dtype.kind == "b":
        return False
    # A sample rules out nearly every other function, at a fraction of the cost.
    x = inputs[0]
    looks_like = _follows_a_rule(sample(x), sample(answer), dtype, strictly=False)
    return looks_like and _follows_a_rule(x, answer, dtype, strictly=True)


def _follows_a_rule(source: NDArray, answer: NDArray, dtype: DType, strictly: bool) -> bool:
    """If `strictly`, the rule must also change something."""
    x = source.astype(FLOAT64)
    low, high = (-np.inf, np.inf) if dtype in FLOATS else map(float, value_range(dtype))
    answer = np.clip(answer.astype(FLOAT64), low, high)
    rules: list[np.ufunc] = [np.positive] if dtype != source.dtype or not strictly else []
    if not is_floating(dtype) or (x != np.rint(x)).any():
        rules += [np.rint, np.trunc, np.floor, np.ceil]
    return any(np.array_equal(np.clip(rule(x), low, high), answer, True) for rule in rules)


def every_midpoint(source: DType, target: DType, count: int) -> Iterator[NDArray]:
    """Up to `count` at a time: each value and midpoint of a narrow `target`, with its neighbours
    in `source`. Those beyond its range come apart, since a reference may have no answer there."""
    values = np.unique(every_value(target).astype(FLOAT64))
    values = values[np.isfinite(values)]
    low, high = values[0], values[-1]
    half_step = float(ulp(high, target)) / 2
    beyond = np.outer([1, -1], [high + half_step, 2 * high, 16 * high]).ravel()
    marks = np.concatenate([values, (values[:-1] + values[1:]) / 2, beyond])
    marks = widen(round_to(np.clip(marks, *value_range(source)), source))
    below = ulp(marks - np.sign(marks) * ulp(marks, source), source)  # finer under a power of two
    outward, inward = np.copysign(ulp(marks, source), marks), np.copysign(below, marks)
    points = np.unique(np.concatenate([marks, marks + outward, marks - inward]))
    is_within = (points >= low) & (points <= high)
    for group in points[is_within], points[~is_within]:
        yield from (group[start : start + count] for start in range(0, group.size, count))


def near_midpoints(source: DType, target: DType, count: int, rng: np.random.Generator) -> NDArray:
    """Floats at, just below and just above the midpoints of `target`, over all of its range."""
    if is_floating(target):
        least, greatest = np.log2([format_of(target).smallest, format_of(target).largest])
        lower = widen(round_to(np.exp2(rng.uniform(least, greatest, count)), target))
        lower[: count // 16] = 0  # the edges of underflow and overflow
        lower[count // 16 : count // 8] = format_of(target).largest
        lower = np.copysign(lower + ulp(lower, target) / 2, rng.uniform(-1, 1, count))
    else:
        low, high = map(int, value_range(target))
        lower = rng.integers(max(low, -INTEGER_SPAN), min(high, INTEGER_SPAN), count) + 0.5
    midpoints = round_to(np.clip(lower, *value_range(source)), source)
    neighbours = bits(midpoints) + rng.integers(-1, 2, count).astype(bits(midpoints).dtype)
    values = neighbours.view(source)
    return np.asarray(rng.permutation(np.where(np.isfinite(values), values, midpoints)))
