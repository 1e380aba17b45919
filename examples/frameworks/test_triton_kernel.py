"""A Triton kernel, on the GPU or else in optest's emulator. Run it with pytest."""

import contextlib

import pytest

import optest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


@pytest.fixture(autouse=True)
def gpu():
    with contextlib.nullcontext() if torch.cuda.is_available() else optest.emulated_cuda():
        yield


@triton.jit
def softmax_rows(x, out, row_stride, column_stride, width, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < width
    logits = tl.load(x + row * row_stride + columns * column_stride, inside, -float("inf"))
    logits = logits.to(tl.float32)
    weights = tl.exp(logits - tl.max(logits, axis=0))
    tl.store(out + row * width + columns, weights / tl.sum(weights, axis=0), inside)


def softmax(x, out):  # a required `out` arrives poisoned, between guard bands
    rows, width = x.shape
    softmax_rows[(rows,)](x, out, *x.stride(), width, triton.next_power_of_2(width))


def softmax_ignoring_strides(x, out):
    rows, width = x.shape
    softmax_rows[(rows,)](x, out, width, 1, width, triton.next_power_of_2(width))


def reference(x):
    return x.softmax(-1)


def logits(dtype):
    return torch.randn(3, 37, generator=torch.Generator().manual_seed(0)).to("cuda", dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_softmax(dtype):
    optest.check(softmax, reference, logits(dtype))


def test_ignored_strides_are_caught():
    with pytest.raises(AssertionError, match=r"transposed|sliced|strided"):
        optest.check(softmax_ignoring_strides, reference, logits(torch.float32))
