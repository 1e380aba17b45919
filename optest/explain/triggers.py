"""Says which sizes bring a fault out, such as those that are no multiple of a vector's width."""

import time
from collections.abc import Callable, Mapping

import numpy as np

from optest.model.case import Case
from optest.probes.variation.calls import shapes_of
from optest.probes.variation.dimensions import Geometry
from optest.probes.variation.resizing import Dimension, resized, size_of

_WIDTHS = tuple(2**power for power in range(1, 10))
_SIZES = sorted({1, *_WIDTHS, *(w + 1 for w in _WIDTHS), *(3 * w for w in _WIDTHS[:-1])})
_FEWEST = 2  # sizes that must pass, and that must fail, before a pattern in them is named

Fails = Callable[[Case], bool | None]  # None where a call shows nothing either way


def triggers(geometry: Geometry, fails: Fails, seconds: float) -> list[str]:
    """Each dimension of a failing call is tried at many sizes, while the others keep theirs."""
    deadline, shapes = time.monotonic() + seconds, shapes_of(geometry.resizer.case)
    lines = []
    for dimension in sorted(geometry.dimensions, key=lambda each: -size_of(shapes, each)):
        if pattern := _Sweep(geometry, dimension, fails, deadline).pattern():
            lines.append(f"Wrong when {geometry.name(dimension)} {pattern}")
    return lines


class _Sweep:
    def __init__(
        self, geometry: Geometry, dimension: Dimension, fails: Fails, deadline: float
    ) -> None:
        self._resizer, self._dimension = geometry.resizer, dimension
        self._fails, self._deadline = fails, deadline
        self._allowed = self._resizer.case.search.sizes.get(geometry.name(dimension))
        self._shapes = shapes_of(self._resizer.case)

    def pattern(self) -> str | None:
        known = size_of(self._shapes, self._dimension)
        tried = {n: wrong for n in _SIZES if n != known and (wrong := self._at(n)) is not None}
        tried[known] = True
        passing = [n for n, wrong in tried.items() if not wrong]
        failing = [n for n, wrong in tried.items() if wrong]
        if time.monotonic() > self._deadline or not passing:
            return None
        if max(passing) < min(failing) and len(passing) >= _FEWEST:
            return f"is over {self._last_passing(max(passing), min(failing))}"
        if failing in ([0], [1]):
            return f"is {failing[0]}"
        if max(failing) < min(passing):
            return f"is under {self._last_passing(min(passing), max(failing))}"
        if len(passing) == 1:
            return f"is not {passing[0]}"
        return _periodic(tried) if len(failing) >= _FEWEST else None

    def _at(self, size: int) -> bool | None:
        if time.monotonic() > self._deadline or size not in (self._allowed or [size]):
            return None
        shapes = resized(self._shapes, self._dimension, size)
        drawn = self._resizer.is_real_size(self._dimension, size) and self._resizer.drawn(
            shapes, np.random.default_rng(size)
        )
        return self._fails(drawn[0]) if drawn else None

    def _last_passing(self, passing: int, failing: int) -> int:
        """The passing size that is nearest to the failing ones, by bisection."""
        while abs(passing - failing) > 1:
            middle = (passing + failing) // 2
            if (wrong := self._at(middle)) is None:
                break
            passing, failing = (passing, middle) if wrong else (middle, failing)
        return passing


def _periodic(tried: Mapping[int, bool]) -> str | None:
    rules: dict[str, Callable[[int], bool]] = {"is not a power of two": lambda n: n & (n - 1) > 0}
    for width in _WIDTHS:
        rules |= _rules_of(width)
    matching = (text for text, rule in rules.items() if all(rule(n) == tried[n] for n in tried))
    return next(matching, None)


def _rules_of(width: int) -> dict[str, Callable[[int], bool]]:
    return {
        f"is not a multiple of {width}": lambda n: n % width > 0,
        f"is over {width} and not a multiple of it": lambda n: n > width and n % width > 0,
        f"is a multiple of {width}": lambda n: n % width == 0,
    }
