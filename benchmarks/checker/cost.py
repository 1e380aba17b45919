"""What check_grad costs on a one-input layer norm."""

import time
import tracemalloc
from dataclasses import dataclass
from unittest import mock

import numpy as np

import optest
from optest_kernels.core.dtypes import FLOAT32, Array, DType

from .corpus import maths

SHAPES = ((10, 15), (64, 256), (256, 1024), (1024, 1024))


@dataclass(frozen=True)
class Cost:
    reference_calls: int
    backward_calls: int
    seconds: float
    peak_bytes: int


def measure(shape: tuple[int, ...], dtype: DType) -> Cost:
    x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    count = mock.Mock()  # called without arguments, so that it keeps no arrays alive

    def reference(x: Array) -> Array:
        count.reference()
        return maths.standardize(x)

    def backward(dy: Array, x: Array) -> Array:
        count.backward()
        return maths.standardize_grad(dy.astype(FLOAT32), x.astype(FLOAT32)).astype(dtype)

    tracemalloc.start()
    optest.check_grad(backward, reference, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    count.reset_mock()
    start = time.process_time()
    optest.check_grad(backward, reference, x)
    seconds = time.process_time() - start
    return Cost(count.reference.call_count, count.backward.call_count, seconds, peak)
