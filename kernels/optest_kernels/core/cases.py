"""Shipped cases: one line each, feeding both the conformance suite and the benchmarks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from .dtypes import E8M0, FLOAT32, Array, DType, Shape, is_floating

Maker: TypeAlias = Callable[[np.random.Generator, DType], Array]
# (*inputs, **attributes) -> the call to time; a backward workload's inputs start with grad_out.
# It raises ImportError where the peer is absent, NotImplementedError where it lacks the case.
Peer: TypeAlias = Callable[..., Callable[[], Any]]


@dataclass(frozen=True)
class Case:
    name: str
    inputs: Mapping[str, Shape | Maker]  # a bare shape is drawn by `draw`
    attrs: Mapping[str, Any] = field(default_factory=dict)
    dtypes: tuple[DType, ...] | None = None  # the variants it suits; None means all
    grad: bool = True  # also check the gradient, where the variant has one
    probed: bool = False  # also run every probe, which costs some hundreds of calls
    # Known answers by slot, broadcast and compared exactly after rounding to the slot's dtype.
    # They replace the reference, so they suit inputs of any size, ties and non-finite values.
    expect: Mapping[str, Any] | None = None
    expect_grads: Mapping[str, Any] | None = None  # for a grad_out of ones
    large: bool = False  # too slow for an emulated place
    huge: bool = False  # past 2**31 elements: runs only on request, and needs `expect`

    def make_inputs(self, rng: np.random.Generator, dtype: DType) -> dict[str, Array]:
        return {
            slot: source(rng, dtype) if callable(source) else draw(rng, source, dtype)
            for slot, source in self.inputs.items()
        }


@dataclass(frozen=True)
class Workload:
    """A case to time beside the peers."""

    case: Case
    peers: Mapping[str, Peer]
    dtypes: tuple[DType, ...] = (FLOAT32,)
    backward: bool = False
    reuse_out: bool = False  # we write to a reused buffer, so every peer must as well
    group: str | None = None  # workloads of one group are summed up by their geometric mean
    places: tuple[str, ...] = ("cpu",)


def draw(rng: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """Standard normal floats, or small integers of both signs where the dtype has them."""
    if is_floating(dtype):
        normal = np.asarray(rng.standard_normal(shape))
        return np.asarray(np.abs(normal) if dtype == E8M0 else normal).astype(dtype)
    # A 4-bit integer keeps the low bits of the draw.
    low, high = {"b": (0, 2), "u": (0, 256)}.get(dtype.kind, (-128, 128))
    return np.asarray(rng.integers(low, high, shape)).astype(dtype)


def values(data: Any, shape: Shape | None = None, dtype: DType | None = None) -> Maker:
    """Literal data, reshaped if asked, in the variant's dtype unless `dtype` is given."""
    return lambda _, own: np.array(data, dtype or own).reshape(shape or np.shape(data))


def full(shape: Shape, value: float, dtype: DType | None = None) -> Maker:
    return lambda _, own: np.full(shape, value, dtype or own)


def normal(shape: Shape, mean: float = 0, std: float = 1, dtype: DType | None = None) -> Maker:
    return lambda rng, own: np.asarray(rng.normal(mean, std, shape)).astype(dtype or own)


def uniform(shape: Shape, low: float, high: float, dtype: DType | None = None) -> Maker:
    """Values in [low, high); integer dtypes truncate them."""
    return lambda rng, own: np.asarray(rng.uniform(low, high, shape)).astype(dtype or own)
