import numpy as np
import pytest
from support.layers import assert_refused, needs_onednn
from support.products import check_once, each_library, normal, peak_bytes

import optest_kernels as ok
from optest import OpTest
from optest_kernels.backends import onednn, products


class TestMatmul(OpTest):
    def setUp(self):
        self.op_type = "matmul_v2"
        self.inputs = {"X": self.random(2, 1, 4, 9), "Y": self.random(3, 5, 9)}
        self.attrs = {"trans_y": True}

    def random(self, *shape):
        return self.rng.standard_normal(shape).astype(self.dtype)

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["X", "Y"], "Out")


class TestMul(TestMatmul):
    def setUp(self):
        self.op_type = "mul"
        self.inputs = {"X": self.random(2, 3, 2, 4), "Y": self.random(8, 5)}
        self.attrs = {"x_num_col_dims": 2}


@each_library
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("batches", [((), ()), ((3, 1), (1, 2)), ((1,), (5,))], ids=str)
def test_pieces_add_up(monkeypatch, library, dtype, transposed, batches):
    monkeypatch.setattr(products, "_PIECE", 24)
    monkeypatch.setattr(products, "LONGEST_SUM", 6)
    x, y = normal(*batches[0], 7, 11, dtype=dtype), normal(*batches[1], 11, 9, dtype=dtype)
    inputs = {"X": x.mT.copy(), "Y": y.mT.copy()} if transposed else {"X": x, "Y": y}
    check_once("matmul_v2", library, inputs, {"trans_x": transposed, "trans_y": transposed})


@pytest.mark.parametrize("trans_x", [False, True])
@pytest.mark.parametrize("trans_y", [False, True])
@pytest.mark.parametrize(
    ("dtype", "x", "y"),
    [
        ("bfloat16", (101, 1100), (1100, 65)),
        ("bfloat16", (3, 1, 5, 17), (2, 17, 35)),
        ("float32", (101, 300), (300, 65)),
        ("float16", (3, 1, 16, 17), (2, 17, 35)),
        ("float32", (3, 1, 5, 16), (2, 16, 11)),
        ("float16", (9, 1, 2), (9, 2, 3)),
    ],
    ids=["slabs of pairs", "stacks of pairs", "slabs", "stacks", "small", "tiny"],
)
def test_our_own_products(dtype, x, y, trans_x, trans_y):
    x, y = normal(*x, dtype=dtype), normal(*y, dtype=dtype)
    inputs = {"X": x.mT.copy() if trans_x else x, "Y": y.mT.copy() if trans_y else y}
    check_once("matmul_v2", "plain", inputs, {"trans_x": trans_x, "trans_y": trans_y})


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_packed_pieces_add_up(monkeypatch, dtype):
    monkeypatch.setattr(products, "_PIECE", 1000)
    inputs = {"X": normal(37, 131, dtype=dtype), "Y": normal(131, 67, dtype=dtype)}
    check_once("matmul_v2", "plain", inputs, {})


@each_library
@pytest.mark.parametrize("slot", [0, 1])
def test_one_gradient_alone(library, slot):
    operands = normal(2, 4), normal(2, 3), normal(3, 4)
    alone = ok.matmul_v2_grad(*operands, library=library, wrt="XY"[slot])
    np.testing.assert_array_equal(alone, ok.matmul_v2_grad(*operands, library=library)[slot])


@each_library
@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [((2**20, 24), (24, 2), "float16"), ((192, 192), (512, 192, 1), "float32")],
    ids=["widened operand", "broadcast gradient"],
)
def test_scratch_does_not_grow_with_the_input(library, x, y, dtype):
    x, y = np.zeros(x, dtype), np.zeros(y, dtype)
    out, grads = ok.matmul_v2(x, y), (np.empty_like(x), np.empty_like(y))
    assert peak_bytes(lambda: ok.matmul_v2(x, y, out=out, library=library)) < 64e6
    assert peak_bytes(lambda: ok.matmul_v2_grad(out, x, y, out=grads, library=library)) < 64e6


@each_library
@pytest.mark.parametrize("multiply", [ok.matmul_v2, ok.mul])
def test_square_into_itself(library, multiply):
    a = np.array([[1, 2], [3, 4]], np.float32)
    multiply(a, a, out=a, library=library)
    assert a.tolist() == [[7, 10], [15, 22]]


@needs_onednn
def test_onednn_runs_its_own_primitive():
    a = normal(3, 3, dtype="bfloat16")
    with onednn.recording() as ran:
        ok.mul_grad(ok.mul(a, a, use_mkldnn=True), a, a, use_mkldnn=True)
    assert [each.kind for each in ran] == ["matmul"] * 3


@pytest.mark.parametrize(
    ("name", "x", "y", "attrs", "words"),
    [
        ("matmul_v2", (2, 3), (4, 2), {}, "X has 3 columns and Y has 4 rows"),
        ("matmul_v2", (2, 3), (3, 2), {"trans_x": True}, "trans_x=True"),
        ("matmul_v2", (2, 2, 3), (3, 3, 2), {}, "do not broadcast"),
        ("matmul_v2", (), (3, 2), {}, "1 to 32 axes"),
        ("mul", (2, 3, 2), (3, 2), {}, "has 6 columns"),
        ("mul", (2, 3), (3, 2), {"y_num_col_dims": 2}, "y_num_col_dims=2 must leave"),
    ],
)
def test_bad_call_is_refused(name, x, y, attrs, words):
    assert_refused(ValueError, words, name, normal(*x), normal(*y), like=[normal(2, 2)], **attrs)


@pytest.mark.parametrize("name", ["matmul_v2", "mul"])
def test_operands_must_share_a_floating_dtype(name):
    x = normal(2, 2)
    assert_refused(TypeError, "Y is float16", name, x, x.astype(np.float16), like=[x])
