import math

import numpy as np
import pytest
from support.layers import assert_refused, check_unprobed, needs_onednn, reference

import optest_kernels as ok
from optest import OpTest
from optest_kernels.backends import onednn


class TestSoftmax(OpTest):
    axis = -1

    def setUp(self):
        self.op_type = "softmax"
        self.inputs = {"X": self.rng.standard_normal((3, 6, 11)).astype(self.dtype)}
        self.attrs = {"axis": self.axis}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["X"], "Out")


class TestSoftmaxOverChannels(TestSoftmax):
    place = "cpu"
    axis = 1


class TestCrossEntropy(OpTest):
    def setUp(self):
        self.op_type = "softmax_with_cross_entropy"
        logits = self.rng.standard_normal((12, 10)).astype(self.dtype)
        self.inputs = {"Logits": logits, "Label": self.rng.integers(0, 10, (12, 1))}
        self.attrs = {"ignore_index": 3}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["Logits"], "Loss")


class TestCrossEntropySoftLabels(TestCrossEntropy):
    place = "cpu"

    def setUp(self):
        super().setUp()
        self.inputs["Label"] = self.rng.dirichlet(np.ones(10), 12).astype(self.dtype)
        self.attrs = {"soft_label": True}


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -110), (np.float64, -760)])
def test_probabilities_are_accurate_down_to_the_subnormals(dtype, lowest):
    x = np.stack([np.zeros(20001), np.linspace(lowest, 0, 20001)], axis=1).astype(dtype)
    np.testing.assert_array_max_ulp(ok.softmax(x), reference("softmax", x).astype(dtype), 5)


@pytest.mark.parametrize(("shape", "axis"), [((2, 2**19 + 11), 1), ((2**16 + 3, 9), 0)])
def test_axis_too_long_to_keep_its_exponentials(shape, axis):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    check_unprobed("softmax", "float32", {"X": x}, {"axis": axis})


def test_gradient_ignores_an_offset_common_to_grad_out():
    x = np.random.default_rng(0).standard_normal((3, 100), np.float32)
    assert not ok.softmax_grad(np.full_like(x, 1e6), x).any()


def test_gradient_at_the_limit_of_float32():
    largest = np.finfo(np.float32).max
    x, grad = np.array([0, 0, 0, 0], np.float32), np.array([1, 1, 1, -1], np.float32) * largest
    expected = np.array([1, 1, 1, -3]) * (float(largest) / 8)
    np.testing.assert_array_equal(ok.softmax_grad(grad, x), expected.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_soft_loss_where_the_gap_between_logits_overflows(dtype):
    largest = np.finfo(dtype).max
    logits, label = np.array([largest, -largest], dtype), np.array([0.75, 0.25], dtype)
    _, loss = ok.softmax_with_cross_entropy(logits, label, soft_label=True)
    assert loss.tolist() == [largest / 2]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64])
def test_labels_of_any_integer_dtype(dtype):
    _, loss = ok.softmax_with_cross_entropy(np.zeros((2, 4)), np.array([3, 0], dtype))
    assert loss.tolist() == [[math.log(4)]] * 2


@pytest.mark.parametrize(
    ("label", "attrs", "error", "words"),
    [
        ([[0], [3]], {}, ValueError, "label 3 at index (1, 0) is out of range: with 3 classes"),
        ([-1, 0], {}, ValueError, "from 0 to 2, or ignore_index=-100"),
        ([-100, 0], {"ignore_index": 5}, ValueError, "label -100"),
        (np.array([2**64 - 100, 0], np.uint64), {}, ValueError, f"label {2**64 - 100}"),
        ([0, 1, 2], {}, ValueError, "must be (2, 1) or (2,)"),
        ([0.0, 1.0], {}, TypeError, "with soft_label=False it must be of an integer dtype"),
        ([[0, 1, 0]] * 2, {"soft_label": True}, TypeError, "must be float64, as Logits is"),
        ([0.0, 1.0], {"soft_label": True}, ValueError, "must be (2, 3)"),
        ([0, 1], {"axis": 2}, ValueError, "from -2 to 1"),
    ],
)
def test_bad_label(label, attrs, error, words):
    logits, loss, name = np.ones((2, 3)), np.ones((2, 1)), "softmax_with_cross_entropy"
    operands = logits, np.asarray(label)
    assert_refused(error, words, name, *operands, like=[logits, loss], **attrs)
    assert_refused(error, words, f"{name}_grad", loss, *operands, like=[logits], **attrs)


def test_scalar_logits_are_refused():
    x = np.ones(())
    assert_refused(ValueError, "at least one axis", "softmax_with_cross_entropy", x, x, like=[x, x])


@needs_onednn
def test_onednn_runs():
    x = np.ones((2, 5), np.float32)
    with onednn.recording() as ran:
        ok.softmax_grad(x, x, library="onednn")
    assert [each.kind for each in ran] == ["softmax_forward", "softmax_backward"]


@needs_onednn
def test_onednn_leaves_a_long_axis_to_the_plain_kernel():
    x = np.zeros(2**17, np.float32)
    assert_refused(ok.UnsupportedError, "at most 65536", "softmax", x, like=[x], library="onednn")
    assert (ok.softmax(x, use_mkldnn=True) == 2.0**-17).all()


@needs_onednn
def test_onednn_works_in_tiles():
    x = np.zeros((4100, 1024), np.float32)
    x[-1, -1] = np.nan
    with onednn.recording() as ran:
        p = ok.softmax(x, library="onednn")
    assert len(ran) == 2
    assert (p[:-1] == 1 / 1024).all()
    assert np.isnan(p[-1]).all()


def test_paddles_use_softmax_is_accepted_only_when_true():
    logits, label = np.zeros((1, 2), np.float32), np.zeros((1, 1), np.int64)
    assert ok.softmax_with_cross_entropy(logits, label, use_softmax=True)[0].tolist() == [[0.5] * 2]
    with pytest.raises(ValueError, match="use_softmax=False: only True is supported"):
        ok.softmax_with_cross_entropy(logits, label, use_softmax=False)


def test_a_bad_label_is_found_far_into_a_batch():
    label = np.zeros(2**20 + 2, np.int8)
    label[-1] = 2
    with pytest.raises(ValueError, match=rf"label 2 at index \({2**20 + 1},\)"):
        ok.softmax_with_cross_entropy(np.zeros((label.size, 2), np.float16), label)
