"""How the kernels of this set are declared, and how their inputs are drawn.

Every kernel has a slow path: a call in which an intermediate overflows is repeated in float64.
That lets a right kernel take any finite input whose answer fits, and leaves a faulty kernel with
only the fault it was written to have. Faults that are about narrow arithmetic have no slow path.
"""

import functools

import ml_dtypes
import numpy as np

from benchmarks.checker.corpus.pair import KINDS, Pair

F64, F32, F16, BF16 = map(np.dtype, (np.float64, np.float32, np.float16, ml_dtypes.bfloat16))
I8, U8, I32, I64 = map(np.dtype, (np.int8, np.uint8, np.int32, np.int64))
POSITIVE = (0, np.inf)
UNIT = (0, 1)
NARROW_KINDS = ("range", "accumulator", "precision")


def fault(kind, dtype, reference, *draws, raw=False, **contract):
    """Declare a faulty kernel and its twin. A `raw` body gets the caller's own arrays."""
    if kind not in KINDS:
        raise ValueError(f"unknown kind of fault {kind!r}")

    def declare(body):
        @functools.wraps(body)
        def run(bug, *arrays, **state):
            call = functools.partial(body, bug, **state)
            result = call(*arrays) if bug and kind in NARROW_KINDS else _guarded(call, arrays)
            return _cast(result, contract.get("out_dtype", dtype))

        return Pair(run, kind, dtype, reference, draws, raw or "out_dtype" in contract, contract)

    return declare


def right(dtype, reference, *draws, **contract):
    """Declare a right kernel, `body(*inputs)`, as a pair that ignores the `bug` flag."""

    def declare(body):
        @functools.wraps(body)
        def run(_bug, *arrays):
            return _cast(_guarded(body, arrays), contract.get("out_dtype", dtype))

        family = body.__module__.rpartition(".right_")[2]
        return Pair(run, family, dtype, reference, draws, "out_dtype" in contract, contract)

    return declare


def collect(*modules):
    return [item for module in modules for item in vars(module).values() if isinstance(item, Pair)]


def normal(*shape, mean=0.0, std=1.0):
    return lambda rng, dtype: rng.normal(mean, std, shape).astype(dtype)


def uniform(*shape, low=0.0, high=1.0):
    return lambda rng, dtype: rng.uniform(low, high, shape).astype(dtype)


def integers(*shape, low=0, below, dtype=I64):
    return lambda rng, _: rng.integers(low, below, shape).astype(dtype)


def signed_bytes(*shape):
    return integers(*shape, low=-128, below=128, dtype=I8)


def unsigned_bytes(*shape):
    return integers(*shape, below=256, dtype=U8)


def distinct(*shape, below):
    return lambda rng, _: rng.choice(below, shape, replace=False)


def flags(*shape, share=0.7):
    return lambda rng, _: rng.random(shape) < share


def gains(*shape):
    return normal(*shape, mean=1, std=0.2)


def distributions(*shape):
    return lambda rng, dtype: rng.dirichlet(np.full(shape[-1], 2.0), shape[:-1]).astype(dtype)


def qkv(*shape):
    return (normal(*shape),) * 3


def _is_float(x):
    return x is not None and x.dtype in (F64, F32, F16, BF16)


def _cast(x, dtype):
    if isinstance(x, tuple):
        return tuple(_cast(item, dtype) for item in x)
    return np.asarray(x).astype(dtype) if _is_float(x) else x


def _guarded(call, arrays):
    try:
        with np.errstate(over="raise"):
            return call(*arrays)
    except FloatingPointError:
        return call(*_cast(arrays, F64))
