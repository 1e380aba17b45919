"""Our side of each cuDNN call: pointers, layouts, factors, scratch and the kernels around it.

This says nothing of cuDNN's arithmetic, and records no check of any variant. The descriptors are
the real library's; the functions that need a GPU are stood in for by torch, written from cuDNN's
reference manual; our own CUDA kernels run in the emulator.
"""

import numpy as np
import pytest
from support.cudnn import tensor_of
from support.cudnn_on_host import StandIn, cudnn_functions

import optest_kernels as ok
from optest.emulator.place import EMULATED
from optest_kernels.backends.cudnn import calls, library
from optest_kernels.core import dispatch, execution, registry
from optest_kernels.core.call import prepare
from optest_kernels.core.cases import draw
from optest_kernels.core.dtypes import FLOAT16, FLOAT64, accumulator
from optest_kernels.core.kernel import Variant
from optest_kernels.ops.pool2d import cudnn as pool2d

if reason := library.missing() or EMULATED.missing():
    pytest.skip(reason, allow_module_level=True)


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setattr(calls, "current_queue", lambda: (-1, 0))
    monkeypatch.setattr(calls, "current_handle", lambda: None)
    with cudnn_functions() as function:
        monkeypatch.setattr(library, "_function", function)
        yield


def through_our_cudnn_code(op, inputs, attrs, grad_out=None, outs=None):
    call, backward = prepare(op, inputs, attrs), grad_out is not None
    kernel = registry.find_kernel(op, Variant("cuda", "cudnn", call.dtype), backward=backward)
    specs = dispatch.result_specs(call, backward=backward)
    return execution.execute(call, kernel, registry.place("cpu"), inputs, grad_out, specs, outs)


def assert_close(actual, expected):
    for ours, plain in zip(actual, expected, strict=True):
        roundings = 8 * np.finfo(plain.dtype).eps * 4 ** (plain.dtype == FLOAT64)
        np.testing.assert_allclose(ours, plain, rtol=0, atol=roundings * max(abs(plain).max(), 1))


WINDOWS = {"ksize": [3, 2], "strides": [2, 1], "paddings": [1, 0]}
SLIDING = {"strides": [2, 1], "paddings": [1, 2], "dilations": [1, 2]}
NHWC, CHANNELS = {"data_format": "NHWC"}, [(3,)] * 4
CALLS = [
    ("pool2d", [(2, 3, 7, 5)], WINDOWS | {"pooling_type": "max"}),
    ("pool2d", [(2, 7, 5, 3)], WINDOWS | NHWC | {"pooling_type": "avg"}),
    ("pool2d", [(2, 3, 7, 5)], WINDOWS | {"pooling_type": "avg", "exclusive": False}),
    ("pool2d", [(2, 3, 8, 5)], WINDOWS | {"pooling_type": "avg", "paddings": [1, 0, 0, 0]}),
    ("softmax", [(2, 5, 3)], {"axis": 1}),
    ("conv2d", [(2, 4, 7, 6), (6, 2, 3, 2)], SLIDING | {"groups": 2}),
    ("conv2d", [(2, 7, 6, 4), (6, 2, 3, 2)], SLIDING | NHWC | {"groups": 2}),
    ("conv2d", [(2, 7, 6, 4), (4, 1, 3, 2)], NHWC | {"groups": 4}),
    ("conv2d", [(2, 7, 6, 4), (5, 4, 1, 1)], NHWC),
    ("batch_norm", [(2, 3, 4, 5), *CHANNELS], {"momentum": 0.75, "epsilon": 0.01}),
    ("batch_norm", [(2, 4, 5, 3), *CHANNELS], {"data_layout": "NHWC"}),
    ("batch_norm", [(2, 3, 4), *CHANNELS], {"is_test": True}),
    ("fused_conv2d", [(2, 3, 4, 4), (5, 3, 1, 1), (5,), (2, 5, 4, 4)], {"activation": "relu6"}),
    ("fused_conv2d", [(1, 4, 3, 2), (5, 2, 2, 2), (5,), None], NHWC | {"activation": "relu"}),
    ("fused_conv2d", [(1, 2, 3, 3), (5, 2, 2, 2), None, None], {}),
]


@pytest.mark.parametrize("dtype", [FLOAT64, FLOAT16], ids=str)
@pytest.mark.parametrize(("name", "shapes", "attrs"), CALLS)
def test_calls_compute_what_the_plain_kernels_do(name, shapes, attrs, dtype):
    op, rng = registry.op(name), np.random.default_rng(0)
    inputs = [shape and draw(rng, shape, dtype) for shape in shapes]
    if name == "batch_norm":
        inputs[1:] = [abs(x).astype(accumulator(dtype)) for x in inputs[1:]]
    expected = dispatch.run(op, inputs, attrs, place="cuda_emulated")
    assert_close(through_our_cudnn_code(op, inputs, attrs), expected)
    if name != "fused_conv2d" and not attrs.get("is_test"):
        seed = (draw(rng, expected[0].shape, dtype),)
        expected = dispatch.run(op, inputs, attrs, seed, place="cuda_emulated")
        assert_close(through_our_cudnn_code(op, inputs, attrs, seed), expected)


def shifted(array):
    """A copy that starts one element past an aligned address."""
    view = np.empty(array.size + 1, array.dtype)[1:].reshape(array.shape)
    view[...] = array
    return view


@pytest.mark.parametrize("index", [0, 4, 5, 9, 11], ids=lambda index: CALLS[index][0])
def test_cudnn_gets_aligned_copies_of_shifted_arrays(index):
    name, shapes, attrs = CALLS[index]
    op, rng = registry.op(name), np.random.default_rng(0)
    inputs = [abs(draw(rng, shape, FLOAT64)) for shape in shapes]
    seed = (draw(rng, prepare(op, inputs, attrs).plan.outputs[0].shape, FLOAT64),)
    for grad_out in [None] if attrs.get("is_test") else [None, seed]:
        expected = through_our_cudnn_code(op, inputs, attrs, grad_out)
        outs = tuple(shifted(np.zeros_like(y)) for y in expected)
        seeds = grad_out and tuple(map(shifted, grad_out))
        through_our_cudnn_code(op, list(map(shifted, inputs)), attrs, seeds, outs)
        assert_close(outs, expected)


def test_a_residual_block_with_a_packed_filter_in_place():
    op, rng = registry.op("fused_conv2d"), np.random.default_rng(0)
    x, w, residual = (draw(rng, s, FLOAT16) for s in [(2, 5, 4, 3), (16, 3, 3, 3), (2, 5, 4, 16)])
    inputs = [x, packed := ok.pack_filter(w), draw(rng, (16,), accumulator(FLOAT16)), residual]
    attrs = NHWC | {"paddings": 1, "activation": "relu"}
    expected = dispatch.run(op, inputs, attrs, place="cuda_emulated")
    through_our_cudnn_code(op, inputs, attrs, outs=(residual,))
    assert_close([residual], expected)
    assert len(packed.layouts) == 1


def assert_pools_as_plain(x, attrs):
    op, attrs = registry.op("pool2d"), attrs | {"pooling_type": "max"}
    (y,) = dispatch.run(op, [x], attrs, place="cuda_emulated")
    seed = (np.random.default_rng(1).integers(1, 9, y.shape).astype(x.dtype),)  # exact sums
    (dx,) = dispatch.run(op, [x], attrs, seed, place="cuda_emulated")
    np.testing.assert_array_equal(*through_our_cudnn_code(op, [x], attrs), y)
    np.testing.assert_array_equal(*through_our_cudnn_code(op, [x], attrs, seed), dx)


@pytest.mark.parametrize("dtype", [FLOAT64, FLOAT16], ids=str)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("attrs", [WINDOWS, {"ksize": 2, "strides": 3}], ids=["overlaps", "gaps"])
def test_max_pooling_keeps_our_rules_for_nan_and_minus_infinity(attrs, layout, dtype):
    choices = [np.nan, -np.inf, np.finfo(dtype).min, 1, 2]
    x = np.random.default_rng(0).choice(choices, (2, 5, 7, 6), p=[0.06, 0.7, 0.14, 0.05, 0.05])
    assert_pools_as_plain(x.astype(dtype), attrs | {"data_format": layout})


def test_max_pooling_gives_cudnn_few_enough_outputs_at_a_time(monkeypatch):
    real, outputs = StandIn.PoolingForward, []
    monkeypatch.setattr(pool2d, "_MOST_MAXIMA", 40)
    monkeypatch.setattr(
        StandIn, "PoolingForward", lambda a: outputs.append(tensor_of(a.yDesc)[1]) or real(a)
    )
    assert_pools_as_plain(draw(np.random.default_rng(0), (5, 2, 4, 4), FLOAT64), {"ksize": 2})
    assert outputs == 2 * [(2, 2, 3, 3), (2, 2, 3, 3), (1, 2, 3, 3)]
    with pytest.raises(ok.UnsupportedError, match="one image has 45"):
        assert_pools_as_plain(np.ones((1, 5, 4, 4)), {"ksize": 2})
