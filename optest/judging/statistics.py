"""Summaries of float64 arrays that cope with empty ones and with values near the limits."""

import numpy as np

from optest.model.rounding import NDArray

SAMPLE_SIZE = 2048  # elements behind a quantile: it is then good to a few percent
POOL_SIZE = 2**16  # elements behind a test of errors as a whole: more would not sharpen it


def finite_or_zero(values: NDArray) -> NDArray:
    return np.where(np.isfinite(values), values, 0.0)


def peak(values: NDArray) -> float:
    return float(np.maximum(values.max(initial=0), -values.min(initial=0)))


def rms(values: NDArray) -> float:
    flat = values.ravel()
    squares = float(flat @ flat)
    if 0 < squares < np.inf:
        return float((squares / flat.size) ** 0.5)
    top = peak(flat)  # the squares overflowed or vanished
    return top * rms(flat / top) if 0 < top < np.inf else top


def sample(values: NDArray) -> NDArray:
    return values.reshape(-1)[spaced(values.size, SAMPLE_SIZE)]


def spaced(size: int, count: int = POOL_SIZE) -> slice:
    """Flat indices of about `count` evenly spaced elements, or of all if there are few. The step
    is odd, so that it does not stay in one column."""
    return slice(None, None, size // count | 1)


def thinned(values: NDArray) -> NDArray:
    return values.reshape(-1)[spaced(values.size)]


def quantile(values: NDArray, share: float = 0.5) -> float:
    ordered = np.sort(sample(values))
    return float(ordered[int(share * ordered.size)]) if ordered.size else 0.0


def signed_weights(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    """Random signs and sizes from 0.5 to 1, so that no element hides behind a small weight."""
    draw = np.asarray(rng.uniform(-0.5, 0.5, shape))
    return np.asarray(draw + np.copysign(0.5, draw))
