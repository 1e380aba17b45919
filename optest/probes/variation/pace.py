"""Keeps `vary` from a size at which the reference or the kernel would take very long."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .calls import Variation, Variations, answers, elements, shapes_of
from .effort import Effort

_STEEPEST = 3.0  # the power with which a cost may grow, as a factorisation's does
_TOO_QUICK_TO_TELL = 0.002  # seconds; how so short a time grows is lost in the overheads
_SLOWEST_REFERENCE = 0.05  # seconds for one call; a size that would take longer is not tried
_SLOWEST_KERNEL = 5.0  # likewise


@dataclass
class _Timing:
    variation: Variation
    reference: float  # seconds
    kernel: float


class Pace:
    """The times of the calls that the kernel took along one dimension."""

    def __init__(self, effort: Effort) -> None:
        self._effort = effort
        self._timings: dict[int, _Timing] = {}  # by size

    def add(self, size: int, variation: Variation, reference_seconds: float) -> None:
        if size and elements(shapes_of(variation.case)):
            self._timings[size] = _Timing(variation, reference_seconds, self._effort.kernel_seconds)

    def allows(self, size: int, *, is_longest: bool) -> bool:
        longest = sorted(self._timings)[-2:]
        reference = [(n, self._timings[n].reference) for n in longest]
        kernel = [(n, self._timings[n].kernel) for n in longest]
        # A kernel that compiles for each shape is slow at every size, but gets no slower.
        # It keeps all but the longest size, at which a wrong guess could cost many minutes.
        slowing = 0 if is_longest else 2
        is_slowing = len(kernel) > 1 and kernel[0][1] and kernel[1][1] > slowing * kernel[0][1]
        if is_slowing and _extrapolated(kernel, size) > _SLOWEST_KERNEL:
            return False
        return _extrapolated(reference, size) <= _SLOWEST_REFERENCE

    def timed_again(self) -> Variations:
        """Repeats the longest call. One pause, to compile or to collect garbage, would otherwise
        pass for a steep cost and end the search."""
        timing, start = self._timings[max(self._timings)], time.process_time()
        answers(timing.variation.case)
        timing.reference = min(timing.reference, seconds_since(start))
        if (yield replace(timing.variation, probes=())):
            timing.kernel = min(timing.kernel, self._effort.kernel_seconds)

    def kernel_seconds_per_element(self) -> float:
        """Along a batch axis, where overheads and pauses can only add to it."""
        rates = (x.kernel / elements(shapes_of(x.variation.case)) for x in self._timings.values())
        return min(rates, default=0.0)


def seconds_since(start: float) -> float:
    """Of CPU time. Never zero, so that two can be divided."""
    return max(time.process_time() - start, 1e-6)


def _extrapolated(costs: Sequence[tuple[int, float]], size: int) -> float:
    """Seconds at this size, from those at two others. Attention's grow with its square."""
    if len(costs) < 2:
        return 0.0
    (shorter, quicker), (longer, slower) = costs
    if slower < _TOO_QUICK_TO_TELL:
        return slower * size / longer
    power = max(math.log(slower / quicker) / math.log(longer / shorter), 1.0)
    return float(slower * (size / longer) ** min(power, _STEEPEST))
