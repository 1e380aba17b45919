"""Written as Paddle's tests were in 2018: a subclass per variant, and float16 carried as uint16."""
# ruff: noqa: NPY002

import numpy as np

import optest.paddle_compat as op_test
import optest.paddle_compat.core as core
from optest.paddle_compat import OpTest, xrange


def slow_pool(x, ksize, strides, reduce):
    rows = (x.shape[2] - ksize[0]) // strides[0] + 1
    columns = (x.shape[3] - ksize[1]) // strides[1] + 1
    out = np.zeros((*x.shape[:2], rows, columns))
    for i in xrange(rows):
        for j in xrange(columns):
            window = x[:, :, i * strides[0] :, j * strides[1] :][:, :, : ksize[0], : ksize[1]]
            out[:, :, i, j] = reduce(window, axis=(2, 3))
    return out


class TestAveragePool(OpTest):
    def setUp(self):
        self.op_type = "pool2d"
        self.use_cudnn = self.use_mkldnn = False
        self.dtype = np.float32
        self.init_test_case()
        self.init_kernel_type()
        self.init_pool_type()
        x = np.random.random(self.shape).astype(self.dtype)
        self.outputs = {
            "Out": slow_pool(x, self.ksize, self.strides, self.reduce).astype(self.dtype)
        }
        self.inputs = {"X": x.view(np.uint16) if self.dtype == np.float16 else x}
        self.attrs = {
            "ksize": self.ksize,
            "strides": self.strides,
            "paddings": [0, 0],
            "pooling_type": self.pool_type,
            "global_pooling": False,
            "use_cudnn": self.use_cudnn,
            "use_mkldnn": self.use_mkldnn,
            "data_format": "AnyLayout",
        }

    def init_test_case(self):
        self.shape, self.ksize, self.strides = [2, 2, 6, 5], [3, 2], [1, 2]

    def init_kernel_type(self):
        pass

    def init_pool_type(self):
        self.pool_type, self.reduce = "avg", np.mean

    def test_check_output(self):
        if self.use_cudnn and core.is_compiled_with_cuda():
            self.check_output_with_place(core.CUDAPlace(0), atol=1e-5)
        else:
            self.check_output()

    def test_check_grad(self):
        if self.dtype != np.float16 and self.pool_type != "max":
            self.check_grad({"X"}, "Out", max_relative_error=0.07)


class TestMaxPool(TestAveragePool):
    def init_pool_type(self):
        self.pool_type, self.reduce = "max", np.max


class TestHalfPool(TestAveragePool):
    def init_kernel_type(self):
        self.dtype = np.float16


class TestMKLDNNPool(TestAveragePool):
    def init_kernel_type(self):
        self.use_mkldnn = True


class TestHalfCUDNNPool(TestAveragePool):
    def init_kernel_type(self):
        self.use_cudnn, self.dtype = True, np.float16

    def test_check_output(self):
        if core.is_compiled_with_cuda() and core.is_float16_supported(core.CUDAPlace(0)):
            self.check_output_with_place(core.CUDAPlace(0), atol=1e-3)


class TestDepthwiseConv(OpTest):
    def setUp(self):
        self.op_type = "depthwise_conv2d"
        x = np.random.random((2, 3, 6, 6)).astype("float32")
        weights = np.random.uniform(-1, 1, (3, 1, 3, 3)).astype("float32")
        self.inputs = {"Input": x, "Filter": weights}
        self.attrs = {"strides": [2, 2], "groups": 3, "use_cudnn": False}
        self.outputs = {
            "Output": slow_pool(x, [3, 3], [2, 2], lambda w, axis: (w * weights[:, 0]).sum(axis))
        }

    def test_check_output(self):
        self.check_output_with_place(core.CPUPlace(), atol=1e-5)

    def test_check_grad(self):
        self.check_grad_with_place(
            core.CPUPlace(), {"Input", "Filter"}, "Output", max_relative_error=0.02
        )


class TestCastFromHalf(op_test.OpTest):
    def setUp(self):
        unrounded = np.random.random([6, 7])
        self.inputs = {"X": unrounded.astype("float16").view(np.uint16)}
        self.outputs = {"Out": unrounded.astype("float32")}
        codes = core.VarDesc.VarType
        self.attrs = {"in_dtype": int(codes.FP16), "out_dtype": int(codes.FP32)}
        self.op_type = "cast"

    def test_check_output(self):
        self.check_output(1e-3)


class TestMean(OpTest):
    def setUp(self):
        self.op_type = "mean"
        x = OpTest.np_dtype_to_fluid_dtype(np.random.random((6, 7)).astype("float32"))
        self.inputs = {"X": (x, [[0, 2, 6]])}
        self.outputs = {"Out": np.array([x.mean()])}

    def test_check_output(self):
        self.check_output()

    def test_check_grad(self):
        self.check_grad(["X"], "Out", None, 0.005, False, 0.005)
