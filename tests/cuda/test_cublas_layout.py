"""The sizes, strides and flags that cuBLAS is given describe the right product.

cuBLAS itself needs a GPU. Here NumPy reads the same column-major description.
"""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from optest_kernels import UnsupportedError
from optest_kernels.core import registry
from optest_kernels.core.dtypes import FLOAT64, Spec
from optest_kernels.ops.matmul.contractions import products
from optest_kernels.ops.matmul.cublas import as_gemm

_SIZE = st.integers(1, 3)


def _products(x_shape, y_shape, trans_x=False, trans_y=False):
    specs = (Spec(shape, FLOAT64) for shape in (x_shape, y_shape))
    return products(registry.op("matmul_v2").plan(*specs, trans_x=trans_x, trans_y=trans_y))


def _as_described(product, a, b, shape):
    gemm = as_gemm(product)
    parts = np.full((gemm.parts, *shape), np.nan)
    flat = (a.ravel(), b.ravel(), parts.ravel())

    def view(matrix, rows, columns, offsets):
        assert matrix.leading >= (columns if matrix.transposed else rows)  # cuBLAS checks this
        steps = (matrix.leading, 1) if matrix.transposed else (1, matrix.leading)
        strides = [step * a.itemsize for step in (matrix.batch_stride, *steps)]
        start = flat[matrix.operand][offsets[matrix.operand] :]
        return as_strided(start, (gemm.batch, rows, columns), strides)

    assert not gemm.result.transposed
    for offsets in gemm.offsets():
        left, right = (
            view(gemm.left, gemm.m, gemm.k, offsets),
            view(gemm.right, gemm.k, gemm.n, offsets),
        )
        view(gemm.result, gemm.m, gemm.n, offsets)[...] = left @ right
    return parts.sum(axis=0)


def _stored(matrices, transposed):
    return np.ascontiguousarray(matrices.mT if transposed else matrices)


def _summed_like(gradient, operand):
    return gradient.sum(tuple(i for i, n in enumerate(operand.shape) if n == 1), keepdims=True)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.lists(st.sampled_from([(1, 1), (2, 2), (1, 3), (2, 1)]), max_size=4),
    st.tuples(_SIZE, _SIZE, _SIZE),
    st.tuples(st.booleans(), st.booleans()),
)
def test_the_product_and_both_gradients(batch, sizes, flags):
    (m, n, k), rng = sizes, np.random.default_rng(0)
    x = rng.standard_normal((*(pair[0] for pair in batch), m, k))
    y = rng.standard_normal((*(pair[1] for pair in batch), k, n))
    seed = rng.standard_normal((x @ y).shape)
    stored_x, stored_y = _stored(x, flags[0]), _stored(y, flags[1])
    found = _products(stored_x.shape, stored_y.shape, *flags)

    for product, a, b, expected in (
        (found.out, stored_x, stored_y, x @ y),
        (found.dx, seed, stored_y, _stored(_summed_like(seed @ y.mT, x), flags[0])),
        (found.dy, stored_x, seed, _stored(_summed_like(x.mT @ seed, y), flags[1])),
    ):
        np.testing.assert_allclose(_as_described(product, a, b, expected.shape), expected)


def test_a_batch_that_shares_its_weights_is_one_product_in_each_direction():
    for product in _products((8, 16, 5, 3), (3, 4)):
        gemm = as_gemm(product)
        assert (gemm.batch, gemm.loops, gemm.parts) == (1, (), 1)


def test_a_size_past_32_bits_is_refused_with_the_way_out():
    with pytest.raises(UnsupportedError, match=re.escape("2147483648; use library='plain'")):
        as_gemm(_products((2**31, 2), (2, 2)).out)
