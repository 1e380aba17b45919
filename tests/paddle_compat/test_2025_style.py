"""Written as Paddle's tests are in 2025: generated classes, mode keywords, bfloat16 as uint16."""
# ruff: noqa: NPY002

import unittest

import numpy as np

from optest.paddle_compat import (
    OpTest,
    OpTestTool,
    Program,
    XPUOpTest,
    XPUOpTestWrapper,
    convert_float_to_uint16,
    core,
    create_op,
    create_test_class,
    get_numeric_gradient,
    get_places,
    get_xpu_op_support_types,
    paddle,
    program_guard,
    test_with_pir_api,
)

paddle.enable_static()


class ConvMixin:
    def setUp(self):
        self.op_type = "conv2d"
        self.python_api = paddle.nn.functional.conv2d
        self.use_cudnn = self.use_mkldnn = False
        self.init_test_case()
        self.init_data_type()
        self.init_kernel_type()
        drawn = np.float32 if self.is_bfloat16_op() else self.dtype
        x = np.random.random(self.input_size).astype(drawn)
        weights = np.random.uniform(-1, 1, self.filter_size).astype(drawn)
        windows = np.lib.stride_tricks.sliding_window_view(x, self.filter_size[2:], axis=(2, 3))
        self.outputs = {"Output": np.einsum("nchwij,ocij->nohw", windows, weights)}
        self.inputs_fp32 = {"Input": x, "Filter": weights}
        encode = convert_float_to_uint16 if self.is_bfloat16_op() else self.np_dtype_to_base_dtype
        self.inputs = {slot: encode(array) for slot, array in self.inputs_fp32.items()}
        self.attrs = {
            "strides": [1, 1],
            "use_cudnn": self.use_cudnn,
            "use_mkldnn": self.use_mkldnn,
            "fuse_relu_before_depthwise_conv": False,
            "exhaustive_search": False,
        }

    def init_test_case(self):
        self.input_size, self.filter_size = [2, 3, 5, 4], [4, 3, 3, 2]

    def init_data_type(self):
        self.dtype = np.float64

    def init_kernel_type(self):
        assert self.filter_size, "a hook may rely on those that setUp called before it"

    def test_check_output(self):
        for place in get_places():
            self.check_output_with_place(
                place, atol=1e-5, check_dygraph=False, check_pir_onednn=self.check_pir_onednn
            )

    def test_check_grad_no_filter(self):
        self.check_grad_with_place(
            core.CPUPlace(), ["Input"], "Output", no_grad_set={"Filter"}, check_pir=True
        )


class TestConv(ConvMixin, OpTest):
    pass


def create_bf16_class(parent):
    @OpTestTool.skip_if_not_cpu_bf16()
    class Generated(parent):
        def init_data_type(self):
            self.dtype = np.uint16

        def test_check_grad_no_input(self):
            place, scope = core.CPUPlace(), core.Scope()
            self._check_grad_helper()
            op = create_op(scope, self.op_type, self.inputs, self.outputs, self.attrs)
            numeric = get_numeric_gradient(place, scope, op, self.inputs_fp32, "Filter", ["Output"])
            self.check_grad_with_place(place, ["Filter"], "Output", user_defined_grads=[numeric])

    Generated.__name__ = f"{parent.__name__}_BF16"
    globals()[Generated.__name__] = Generated


def create_cudnn_class(parent):
    @unittest.skipIf(not core.is_compiled_with_cuda(), "no GPU")
    class Generated(parent):
        def init_kernel_type(self):
            self.use_cudnn = True

    Generated.__name__ = f"{parent.__name__}_CUDNN"
    globals()[Generated.__name__] = Generated


create_bf16_class(TestConv)
create_cudnn_class(TestConv)


class TestCastToBF16(OpTest):
    def setUp(self):
        unrounded = np.random.random([6, 7])
        self.inputs = {"X": unrounded.astype("float32")}
        self.outputs = {"Out": convert_float_to_uint16(unrounded)}
        self.attrs = {"in_dtype": int(paddle.float32), "out_dtype": paddle.bfloat16}
        self.op_type, self.prim_op_type, self.public_python_api = "cast", "prim", paddle.cast

    def test_check_output(self):
        self.check_output(check_pir=True, check_symbol_infer=False)

    def test_check_grad(self):
        self.check_grad(["X"], ["Out"], check_prim=True, only_check_prim=True)


class TestZeroDimMean(OpTest):
    def setUp(self):
        self.op_type, self.dtype = "mean", "float64"
        self.inputs = {"X": np.random.random([]).astype(self.dtype)}
        self.outputs = {"Out": np.mean(self.inputs["X"])}

    def test_check_output(self):
        self.check_output(check_pir=True)


class TestMeanErrors(unittest.TestCase):
    @test_with_pir_api
    def test_errors(self):
        with program_guard(Program(), Program()):
            self.assertRaises(TypeError, paddle.mean, 12)


class XPUTestMean(XPUOpTestWrapper):
    def __init__(self):
        self.op_name = "mean"
        self.use_dynamic_create_class = True

    def dynamic_create_class(self):
        return self.TestXPUMean, [["TestXPUMeanOfVector", {"shape": (9,)}]]

    class TestXPUMean(XPUOpTest):
        shape = (6, 7)

        def setUp(self):
            self.op_type, self.dtype, self.place = "mean", self.in_type, paddle.XPUPlace(0)
            x = np.random.random(self.shape)
            is_bf16 = self.in_type_str == "bfloat16"
            self.inputs = {"X": convert_float_to_uint16(x) if is_bf16 else x.astype(self.dtype)}
            self.outputs = {"Out": x.mean()}

        def test_check_output(self):
            self.check_output_with_place(self.place)


for type_name in get_xpu_op_support_types("mean"):
    create_test_class(globals(), XPUTestMean, type_name)
