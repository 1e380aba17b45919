"""The host side of launches: division constants, index maps and block shapes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.emulated import needs_emulator

import optest
import optest_kernels as ok
from optest_kernels.backends.cuda import geometry
from optest_kernels.backends.cuda.geometry import Axis
from optest_kernels.backends.cuda.launch import INCLUDE_DIR

_LOCATE = f"""
#include "{INCLUDE_DIR / "indexing.cuh"}"
extern "C" __global__ void locate(const i64* indices, i64* offsets, const Walk<1> walk) {{
  offsets[threadIdx.x] = walk.offset(indices[threadIdx.x]);
}}
"""


@needs_emulator
@pytest.mark.parametrize(
    "shape",
    [(7, 3, 5), (2**20 + 1, 2**12, 3), (3, 2**31 - 1, 2**30), (2**61 - 1, 3), (2, 2**62 - 1)],
)
def test_device_code_finds_offsets_past_32_bits(shape):
    """No emulated array is this large, so the index arithmetic is tested on its own."""
    count = int(np.prod(shape))
    edges = [0, shape[-1] - 1, shape[-1], count - shape[-1] - 1, count - shape[-1], count - 1]
    indices = np.array([*edges, *np.random.default_rng(0).integers(0, count, 200)], np.int64)
    transposed = geometry.dense_strides(shape[::-1])[::-1]
    walk = geometry.walk(tuple(map(Axis, shape, zip(transposed))), 1)
    offsets = np.empty_like(indices)

    optest.RawKernel(_LOCATE, "locate")((1,), (indices.size,), (indices, offsets, walk))

    expected = np.ravel_multi_index(np.unravel_index(indices, shape)[::-1], shape[::-1])
    np.testing.assert_array_equal(offsets, expected)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 2**63 - 1), st.integers(0, 2**63 - 1))
def test_the_multiplier_divides_exactly(value, near):
    _, multiplier, shift = geometry.divisor(value).item()
    multiple = near - near % value
    for n in near, multiple, max(multiple - 1, 0), 2**63 - 1:
        assert ((n * multiplier >> 64) + n) >> shift == n // value


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 2**40), st.integers(0, 2**40), st.booleans())
def test_teams_are_whole_warps_with_sides_that_are_powers_of_two(lines, length, contiguous):
    blocks, (across, down), _ = geometry.teams(lines, length, contiguous=contiguous)
    assert across * down in (32, 64, 128, 256)
    assert 1 <= blocks <= geometry.MAX_BLOCKS


def test_neighbouring_axes_merge_only_if_they_do_in_every_operand():
    axes = [Axis(2, (12, 0)), Axis(1, (99, 99)), Axis(3, (4, 4)), Axis(4, (1, 1))]
    assert geometry.merged(axes) == [Axis(2, (12, 0)), Axis(12, (1, 1))]


@needs_emulator
def test_more_axes_than_a_kernel_takes_is_refused_with_the_limit():
    x, y = np.ones((2, 1) * 6, np.float32), np.ones((1, 2) * 6, np.float32)
    with pytest.raises(ok.UnsupportedError, match=r"12 axes .* at most 10"):
        ok.elementwise_add(x, y, place="cuda_emulated")
