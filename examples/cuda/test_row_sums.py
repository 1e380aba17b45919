"""A CUDA kernel tested with no GPU, and the report on the same kernel with a barrier left out."""

from pathlib import Path

import numpy as np
import pytest

import optest

HERE = Path(__file__).parent
SOURCE = (HERE / "row_sums.cu").read_text()
X = np.random.default_rng(0).standard_normal((3, 300), np.float32)


def row_sums(kernel, x):
    x = np.ascontiguousarray(x)  # a CUDA kernel gets an address, and no strides
    sums = np.empty(len(x), x.dtype)
    try:
        kernel((len(x),), (128,), (x, sums, np.int32(x.shape[1])))
    except NotImplementedError as missing:  # no compiler, or no CUDA headers
        pytest.skip(str(missing))
    return sums


def test_the_kernel_is_right():
    kernel = optest.RawKernel(SOURCE, "row_sums")
    optest.check(lambda x: row_sums(kernel, x), lambda x: x.sum(axis=1), X)


def test_the_planted_bug_is_reported():
    kernel = optest.RawKernel(SOURCE, "row_sums", options=("-DPLANT_BUG",))
    with pytest.raises(AssertionError) as finding:
        row_sums(kernel, X)
    print(finding.value)
    assert str(finding.value) == (HERE / "report.txt").read_text().rstrip()
