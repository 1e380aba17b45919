"""The Numba backend, in this process."""

import numpy as np
import pytest

from optest_kernels.backends import cpu
from optest_kernels.backends.cpu import LANES, WIDE, load, store
from optest_kernels.backends.cpu.transposes import transpose
from optest_kernels.core.dtypes import INT64


@cpu.kernel
def visit(start, stop, visits, scratch, step):
    for i in range(start, stop):
        scratch[0] = i
        visits[scratch[0]] += step


@cpu.kernel
def tails(start, stop, x, narrow, wide, count):
    store(narrow, 0, load(x, 0, count) + 1, count + 1)
    store(wide, 0, cpu.load_wide(x, 0, count) + 1, count + 1)


@cpu.kernel
def every(start, stop, x, out, first, step, size):
    store(out, 0, cpu.load_every(x, first, step, size))


@cpu.kernel
def lanes(start, stop, x, out):
    a, numbers = load(x, 0), cpu.lane_numbers()
    store(out, 0, cpu.shuffle(a, -a, (7, 15, 0, 8, 1, 1, 2, 3)))
    store(out, LANES, cpu.maximum(a, 2) * 2 - cpu.sqrt(cpu.fabs(a)))
    store(out, 2 * LANES, cpu.where((a < 4) & (numbers != 0), cpu.gather(x, 7 - numbers), 0.5))
    out[3 * LANES], out[3 * LANES + 1] = cpu.sum_lanes(numbers), cpu.max_lanes(a)


@cpu.kernel
def fails(start, stop):
    raise ValueError


@pytest.mark.parametrize("count", [0, 1, 3, 100_003])
def test_each_item_is_visited_once(count):
    visits = np.zeros(count, INT64)
    for step in (1, 10):
        visit.run(count, 10**9, visits, cpu.Scratch(1, INT64), cpu.Const(step))
    assert (visits == 11).all()


@pytest.mark.parametrize("count", [-2, 0, 3, LANES, WIDE - 2])
def test_lanes_past_a_count_are_neither_read_nor_written(count):
    x, (narrow, wide) = np.full(WIDE, 5, np.float16), np.zeros((2, WIDE), np.float16)
    tails.run(1, 1, x, narrow, wide, count)
    expected = np.select([np.arange(WIDE) < count, np.arange(WIDE) == count], [6, 1])
    assert (wide == expected).all()
    assert (narrow == expected * (np.arange(WIDE) < LANES)).all()


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("first", [-5, 0, 80])
def test_a_strided_load_stays_inside(first, step):
    x, out = np.arange(100, dtype=np.float32), np.empty(WIDE, np.float32)
    every.run(1, 1, x, out, first, step, x.size)
    np.testing.assert_array_equal(out, np.clip(first + step * np.arange(WIDE), 0, 99))


def test_operations_on_lanes():
    x, out = np.array([1, 0, -4, 9, np.nan, 1, 16, 25], np.float32), np.zeros((4, LANES), "f4")
    lanes.run(1, 1, x, out)
    np.testing.assert_array_equal(out[0], [25, -25, 1, -1, 0, 0, -4, 9])
    np.testing.assert_array_equal(out[1], np.maximum(x, 2) * 2 - np.sqrt(abs(x)))
    np.testing.assert_array_equal(out[2], [0.5, 16, 1, 0.5, 0.5, -4, 0.5, 0.5])
    np.testing.assert_array_equal(out[3, :2], [28, np.nan])


@pytest.mark.parametrize("shape", [(1, 8, 8), (2, 3, 40), (3, 65, 9), (2, 131, 263)], ids=str)
def test_transposes(shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    out = np.empty_like(x.mT, order="C")
    transpose(x, out)
    np.testing.assert_array_equal(out, x.mT)


def test_read_only_arrays_of_any_rank_share_a_specialisation():
    x, out = np.ones((2, 50), np.float32), np.empty(WIDE, np.float32)
    every.run(1, 1, x.ravel(), out, 0, 1, x.size)
    x.flags.writeable = False
    every.run(1, 1, x, out, 0, 1, x.size)
    assert len(every._compiled) == 1


def test_an_exception_in_a_kernel_is_not_lost():
    with pytest.raises(RuntimeError, match="the kernel fails raised"):
        fails.run(1, 1)


def test_a_closure_is_refused_since_the_cache_cannot_tell_two_apart():
    factor = 2
    with pytest.raises(TypeError, match="closure"):
        cpu.kernel(lambda start, stop: factor)
