"""One kernel put before a judge, and the inputs that trials are made of."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from optest_kernels.core.dtypes import FLOAT64, Array, DType, is_floating

# Draws one input, given the trial's generator and dtype.
Draw: TypeAlias = Callable[[np.random.Generator, DType], Array]


@dataclass(frozen=True)
class Trial:
    name: str
    kernel: Callable[..., Any]  # kernel(*inputs), or backward kernel(grad_out, *inputs)
    reference: Callable[..., Any]  # always the forward function
    inputs: tuple[Any, ...]  # arrays, and any scalars
    backward: bool = False
    contract: Mapping[str, Any] = field(default_factory=dict)
    exact_backward: Callable[..., Any] | None = None  # in float64, for the judges that need one


def draw_inputs(name: str, draws: tuple[Draw, ...], dtype: DType, seed: int) -> tuple[Array, ...]:
    """Seeded by name, so that a filter does not change what the remaining trials get."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return tuple(draw(rng, dtype) for draw in draws)


def normal(*shape: int, mean: float = 0, std: float = 1) -> Draw:
    return lambda rng, dtype: rng.normal(mean, std, shape).astype(dtype)


def uniform(*shape: int, low: float = 0, high: float = 1) -> Draw:
    return lambda rng, dtype: rng.uniform(low, high, shape).astype(dtype)


def indices(*shape: int, below: int, dtype: Any = np.int64) -> Draw:
    return lambda rng, _: rng.integers(0, below, shape).astype(dtype)


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(x for x in result if x is not None) if isinstance(result, tuple) else (result,)


def bare(results: tuple[Any, ...]) -> Any:
    return results[0] if len(results) == 1 else results


def widened(x: Any) -> Any:
    if isinstance(x, tuple):
        return tuple(map(widened, x))
    return x.astype(FLOAT64) if isinstance(x, np.ndarray) and is_floating(x.dtype) else x


def arguments(trial: Trial, seed: int) -> tuple[Array, ...]:
    """Copies of the inputs for one call of the kernel, after a random grad_out if it takes one."""
    copies = tuple(x.copy("K") if isinstance(x, np.ndarray) else x for x in trial.inputs)
    if not trial.backward:
        return copies
    rng, outputs = np.random.default_rng(seed), as_tuple(trial.reference(*widened(copies)))
    return bare(tuple(normal(*np.shape(y))(rng, copies[0].dtype) for y in outputs)), *copies
