"""Runs Paddle's operator tests on optest's kernels. Import from here what they take from Paddle."""

from . import core, paddle
from .absent import NeedsPaddle
from .case import OpTest
from .core import (
    CPUPlace,
    CUDAPlace,
    XPUPlace,
    is_bfloat16_supported,
    is_float16_supported,
)
from .helpers import (
    OpTestTool,
    _set_use_system_allocator,
    convert_float_to_uint16,
    convert_uint16_to_float,
    copy_bits_from_float_to_uint16,
    create_op,
    dygraph_guard,
    get_device,
    get_device_class,
    get_device_place,
    get_devices,
    get_numeric_gradient,
    get_places,
    is_custom_device,
    paddle_static_guard,
    pir_executor_guard,
    prog_scope,
    randomize_probability,
    skip_check_grad_ci,
    skip_check_inplace_ci,
    static_guard,
    test_with_pir_api,
)
from .paddle import in_dynamic_mode
from .xpu import (
    XPUOpTest,
    XPUOpTestWrapper,
    check_run_big_shape_test,
    create_test_class,
    get_xpu_op_support_types,
    type_dict_str_to_numpy,
)

base = fluid = paddle
xrange = range  # the files of 2018 are Python 2

# Only the API tests that share a file with operator tests use these.
Program = NeedsPaddle("Program")
program_guard = NeedsPaddle("program_guard")
gradient_checker = NeedsPaddle("gradient_checker")
check_out_dtype = NeedsPaddle("check_out_dtype")

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "OpTest",
    "OpTestTool",
    "Program",
    "XPUOpTest",
    "XPUOpTestWrapper",
    "XPUPlace",
    "_set_use_system_allocator",
    "base",
    "check_out_dtype",
    "check_run_big_shape_test",
    "convert_float_to_uint16",
    "convert_uint16_to_float",
    "copy_bits_from_float_to_uint16",
    "core",
    "create_op",
    "create_test_class",
    "dygraph_guard",
    "fluid",
    "get_device",
    "get_device_class",
    "get_device_place",
    "get_devices",
    "get_numeric_gradient",
    "get_places",
    "get_xpu_op_support_types",
    "gradient_checker",
    "in_dynamic_mode",
    "is_bfloat16_supported",
    "is_custom_device",
    "is_float16_supported",
    "paddle",
    "paddle_static_guard",
    "pir_executor_guard",
    "prog_scope",
    "program_guard",
    "randomize_probability",
    "skip_check_grad_ci",
    "skip_check_inplace_ci",
    "static_guard",
    "test_with_pir_api",
    "type_dict_str_to_numpy",
    "xrange",
]
