"""A reported bug and its right twin, written as one function of a `bug` flag."""

import functools
import inspect
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

F64, F32, F16, BF16 = map(np.dtype, (np.float64, np.float32, np.float16, ml_dtypes.bfloat16))


@dataclass(frozen=True)
class Report:
    body: Callable[..., Any]
    url: str
    dtype: np.dtype
    reference: Callable[..., Any]  # always the forward function
    ordinary: tuple[Any, ...]  # draws and scalars
    triggering: tuple[Any, ...]
    raw: bool
    note: str  # what was assumed or scaled, if anything
    contract: Mapping[str, Any]

    @property
    def name(self):
        return self.body.__name__

    @property
    def description(self):
        return inspect.getdoc(self.body)

    @property
    def backward(self):
        return "dy" in inspect.signature(self.body).parameters

    @property
    def kernel(self):
        return self._bind(bug=True)

    @property
    def twin(self):
        return self._bind(bug=False)

    def inputs(self, seed=0):
        """What an ordinary test of the operator would use."""
        return self._draw(self.ordinary, seed)

    def trigger(self, seed=0):
        """Inputs that show the bug. Some are views, and a copy of those would hide it."""
        return self._draw(self.triggering, seed)

    def _draw(self, draws, seed):
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        return tuple(draw(rng, self.dtype) if callable(draw) else draw for draw in draws)

    def _bind(self, *, bug):
        """Unless `raw`, the body gets dense float32 copies. After an overflow it gets float64."""
        body = functools.partial(self.body, bug)

        def call(*inputs):
            dtype = next((x.dtype for x in inputs if _is_float(x)), self.dtype)
            with np.errstate(all="ignore"):
                try:
                    with np.errstate(over="raise"):
                        result = body(*(inputs if self.raw else map(wide, inputs)))
                except FloatingPointError:
                    result = body(*_cast(inputs, F64))
                return _cast(result, dtype)

        return call


def report(url, dtype, reference, *, inputs, trigger=None, raw=False, note="", **contract):
    """Declare `body(bug, *inputs)`, or `body(bug, dy, *inputs)`; its docstring describes the bug.

    Without a `trigger`, the ordinary inputs show the bug.
    """
    triggering = trigger or inputs
    return lambda body: Report(body, url, dtype, reference, inputs, triggering, raw, note, contract)


def wide(x):
    """A dense copy of a floating array in the arithmetic's dtype."""
    return x.astype(F64 if x.dtype == F64 else F32, order="C") if _is_float(x) else x


def through(x, dtype):
    """`x` after a stay in a narrower dtype."""
    with np.errstate(over="ignore"):
        return x.astype(dtype).astype(x.dtype)


def normal(*shape, mean=0.0, std=1.0):
    return lambda rng, dtype: rng.normal(mean, std, shape).astype(dtype)


def uniform(*shape, low=0.0, high=1.0):
    return lambda rng, dtype: rng.uniform(low, high, shape).astype(dtype)


def full(*shape, value):
    return lambda _, dtype: np.full(shape, value, dtype)


def integers(*shape, low=0, below, dtype=np.int64):
    return lambda rng, _: rng.integers(low, below, shape).astype(dtype)


def flags(*shape):
    return integers(*shape, below=2, dtype=bool)


def qkv(*shape):
    return (normal(*shape),) * 3


def transposed(draw):
    return lambda rng, dtype: np.asfortranarray(draw(rng, dtype))


def channels_last(draw):
    return lambda rng, dtype: np.moveaxis(np.moveaxis(draw(rng, dtype), 1, -1).copy(), -1, 1)


def sliced(draw, index):
    return lambda rng, dtype: draw(rng, dtype)[index]


def _is_float(x):
    return isinstance(x, np.ndarray | np.generic) and x.dtype in (F64, F32, F16, BF16)


def _cast(x, dtype):
    if isinstance(x, tuple):
        return tuple(_cast(item, dtype) for item in x)
    return np.asarray(x).astype(dtype) if _is_float(x) else x
