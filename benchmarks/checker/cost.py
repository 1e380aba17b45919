"""What check and check_grad cost on a float32 softmax whose kernel and reference are NumPy's.

This file imports nothing from beside it, so that it can time any version of optest:
`python benchmarks/checker/cost.py [ROWS ...]`.
"""

import sys
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import optest

WIDTH = 1000
ROWS = (1, 30, 3000)


def softmax(x: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def softmax_grad(grad_out: Any, x: Any) -> Any:
    y = softmax(x)
    return y * (grad_out - (grad_out * y).sum(-1, keepdims=True))


def measure(check: Callable[..., Any], kernel: Callable[..., Any], rows: int) -> str:
    x = np.random.default_rng(0).standard_normal((rows, WIDTH), dtype=np.float32)
    calls: Counter[str] = Counter()

    def counted(role: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arrays: Any) -> Any:
            calls[role] += 1
            return function(*arrays)

        return call

    tracemalloc.start()  # slows small calls down, so the timed check comes after this one
    check(counted("kernel", kernel), counted("reference", softmax), x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start = time.process_time()
    check(kernel, softmax, x)
    return (
        f"{check.__name__}, {x.size:,} elements: {calls['kernel']} kernel and"
        f" {calls['reference']} reference calls, {time.process_time() - start:.3f} s,"
        f" {peak / x.size:.0f} bytes per element"
    )


def print_costs(sizes: Iterable[int] = ROWS) -> None:
    for check, kernel in (optest.check, softmax), (optest.check_grad, softmax_grad):
        for rows in sizes:
            print(measure(check, kernel, rows), flush=True)


if __name__ == "__main__":
    print_costs([*map(int, sys.argv[1:])] or ROWS)
