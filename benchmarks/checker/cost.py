"""What check and check_grad cost on a float32 softmax whose kernel and reference are NumPy's,
and how many times as much `vary=True` costs on small inputs.

This file imports nothing from beside it, so that it can time any version of optest:
`python benchmarks/checker/cost.py [ROWS ...]`.
"""

import inspect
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


def max_pool(x: Any, size: int, stride: int, padding: int) -> Any:
    if not (stride > 0 and 0 <= 2 * padding <= size):
        raise ValueError("not a valid window")
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding)], constant_values=-np.inf)
    return np.lib.stride_tricks.sliding_window_view(padded, size, 2)[:, :, ::stride].max(-1)


def attention(q: Any, k: Any, v: Any, causal: bool) -> Any:
    scores = q @ k.mT / q.shape[-1] ** 0.5
    return (
        softmax(np.where(np.tri(*scores.shape[-2:], dtype=bool) | (not causal), scores, -np.inf))
        @ v
    )


def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


# A kernel, its reference, and small inputs. A tuple stands for an array of that shape.
VARIED = (
    (softmax, softmax, [(8, 64)]),
    (softmax_grad, softmax, [(8, 64)]),
    (np.matmul, np.matmul, [(16, 32), (32, 8)]),
    (rms_norm, rms_norm, [(8, 64), (64,), 1e-5]),
    (attention, attention, [(2, 8, 16)] * 3 + [False]),
    (max_pool, max_pool, [(2, 3, 32), 3, 2, 1]),
)


def measure_varying(kernel: Any, reference: Any, arguments: list[Any], repeats: int = 7) -> str:
    """The least CPU time of several checks with `vary`, against that of as many without."""
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(x, np.float32) if type(x) is tuple else x for x in arguments]
    check = optest.check if kernel is reference else optest.check_grad
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for vary in (False, True) * repeats:
        start = time.process_time()
        check(kernel, reference, *inputs, vary=vary)
        seconds[vary].append(time.process_time() - start)
    plain, varied = min(seconds[False]), min(seconds[True])
    return f"{kernel.__name__} with vary: {varied:.3f} s, {varied / plain:.1f} times a plain check"


def print_costs(sizes: Iterable[int] = ROWS) -> None:
    for check, kernel in (optest.check, softmax), (optest.check_grad, softmax_grad):
        for rows in sizes:
            print(measure(check, kernel, rows), flush=True)
    for case in VARIED if "vary" in inspect.signature(optest.check).parameters else ():
        print(measure_varying(*case), flush=True)


if __name__ == "__main__":
    print_costs([*map(int, sys.argv[1:])] or ROWS)
