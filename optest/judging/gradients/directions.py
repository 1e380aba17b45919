"""How large an input's values are, and the directions in which differences move it."""

from functools import cached_property

import numpy as np

from optest.judging.statistics import quantile, rms, sample, signed_weights
from optest.model.rounding import NDArray, widen

LEAST_WEIGHT = 2.0**-8  # of an element's own size, so that a step changes it at all
# A value this many times larger than 1, and than nearly all the others, is a mask's fill or a
# spike. The usual fills start at -1e4.
OUTLYING = 2.0**12
NEARLY_ALL = 0.98
PERIOD = 2**17 - 1  # a prime; a direction repeats after this, since drawing costs more than copying


def typical(values: NDArray, share: float = 0.25) -> float:
    """A quantile of the sizes that are not zero. A low one ignores large values, however many."""
    sizes = np.abs(sample(values))
    return quantile(sizes[(sizes > 0) & (sizes < np.inf)], share)


def without_outliers(values: NDArray) -> tuple[NDArray, float]:
    """A float64 sample of the values that are not outlying, and the size above which they are."""
    drawn = widen(sample(values))
    if not drawn.any():  # a sample can miss the few values of a sparse array
        drawn = widen(sample(values[values != 0]))
    cut = OUTLYING * max(1, typical(drawn, 1 - NEARLY_ALL))
    return drawn[np.abs(drawn) <= cut], cut


class Directions:
    """The ways to move one floating input. All arrays but `x` are flat."""

    def __init__(self, x: NDArray, symmetric: bool = False) -> None:
        self.x, self._symmetric = x, symmetric
        self.keeps_ties = False
        drawn, self._cut = without_outliers(x)
        self.size = rms(drawn)  # of the values that are neither outlying nor infinite
        # A step must be small beside the smaller values, and beside the spread around an offset.
        sizes = typical(drawn), typical(drawn - quantile(drawn))
        self.weight = min((size for size in sizes if size), default=1.0)
        self._peak = float(np.abs([x.min(initial=0), x.max(initial=0)]).max())

    @cached_property
    def aside(self) -> NDArray | None:
        """The outlying and the non-finite elements, if there are any."""
        return None if self._peak <= self._cut else ~(np.abs(widen(self.x).ravel()) <= self._cut)

    @property
    def moves_together(self) -> bool:
        """Whether some elements must move by the same amount as others."""
        return self.keeps_ties or self._symmetric

    def weights(self) -> NDArray:
        """The size of each element of a direction. It is zero where the input is not finite."""
        if self._peak * LEAST_WEIGHT <= self.weight:
            return np.broadcast_to(self.weight, self.x.size)
        sizes = np.abs(widen(self.x).ravel())
        return np.where(sizes < np.inf, np.maximum(self.weight, LEAST_WEIGHT * sizes), 0.0)

    def signs(self, rng: np.random.Generator) -> NDArray:
        """Random signed weights, alike for the elements that must move together."""
        drawn = np.resize(signed_weights(rng, (min(self.x.size, PERIOD),)), self.x.size)
        return drawn[self._classes] if self.moves_together else drawn

    def random(self, rng: np.random.Generator, outlying: bool = False) -> NDArray:
        """Outlying elements get a direction of their own, or they would drown the others."""
        direction = self.signs(rng)
        direction *= self.weights()
        if self.aside is not None:
            direction *= self.aside == outlying
        return direction

    def has_outliers(self) -> bool:
        return self.aside is not None and bool(np.isfinite(self.x.ravel()[self.aside]).any())

    def has_ties(self) -> bool:
        return bool(np.unique(widen(self.x)).size < self.x.size)

    def evened(self, direction: NDArray) -> NDArray:
        """`direction`, averaged over the elements that must move together."""
        if not self.moves_together:
            return direction
        classes = self._classes
        return np.asarray((np.bincount(classes, direction) / np.bincount(classes))[classes])

    def scaled(self, factor: float) -> NDArray:
        """The input times `factor`, with its masks left in place."""
        x = widen(self.x)
        if self.aside is None:
            return np.asarray(x * factor)
        return np.where(self.aside.reshape(x.shape), x, x * factor)

    @property
    def _classes(self) -> NDArray:
        """For each element, a number that it shares with those that must move with it."""
        if self.keeps_ties:
            return self._equal_values
        places = np.arange(self.x.size).reshape(self.x.shape)
        return np.asarray(np.minimum(places, places.swapaxes(-1, -2)).ravel())

    @cached_property
    def _equal_values(self) -> NDArray:
        return np.unique(widen(self.x).ravel(), return_inverse=True)[1]
