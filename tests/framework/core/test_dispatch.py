"""What dispatch promises every operator, shown on a small planned one."""

import inspect
from typing import Unpack

import numpy as np
import pytest

import optest
import optest_kernels as ok
from optest_kernels.core import memory, registry
from optest_kernels.core.attributes import Integer, Real
from optest_kernels.core.declare import gradient_of, operator
from optest_kernels.core.dispatch import Options
from optest_kernels.core.dtypes import FLOAT32, Spec
from optest_kernels.core.op import Plan


@pytest.fixture
def flip(scratch_registry):
    """Reverses a vector one element at a time, so an `out` that overlaps it would go wrong."""

    def plan(x, *, repeat, gain):
        if x.ndim != 1:
            raise ValueError("X must be a vector")
        return Plan((Spec((x.size * repeat,), x.dtype),))

    def flip(x, *, repeat: Integer = 1, gain: Real = 1.0, **options: Unpack[Options]): ...

    flip = operator(inputs=("X",), outputs=("Out",), plan=plan, given_reference=np.flip)(flip)
    object.__setattr__(registry.add_op(flip.op), "package", None)  # it has no folder to import
    flip.ran = []

    @registry.kernel("flip", dtypes=[FLOAT32])
    def plain(plan, x, out):
        assert x.flags.c_contiguous and x.flags.aligned and out.flags.c_contiguous
        flip.ran.append("plain")
        for i in range(x.size):
            out[i] = x[-1 - i]

    @registry.kernel("flip", dtypes=[FLOAT32], library="onednn")
    def short_only(plan, x, out):
        if x.size > 3:
            raise ok.UnsupportedError("too long")
        flip.ran.append("onednn")
        out[...] = x[::-1]

    @registry.kernel("flip", dtypes=[FLOAT32], backward=True)
    def backward(plan, grad_out, x, grad_x):
        grad_x[...] = grad_out[::-1]

    return flip


def vector(size=4):
    return np.arange(size, dtype=np.float32)


def test_flags_are_preferences_and_library_is_strict(flip):
    flip(vector(3), use_mkldnn=True, use_cudnn=True)
    flip(vector(4), use_mkldnn=True)
    flip(vector(3), exhaustive_search=True)
    assert flip.ran == ["onednn", "plain", "plain"]
    with pytest.raises(ok.UnsupportedError, match="too long"):
        flip(vector(4), library="onednn")
    with pytest.raises(ok.UnsupportedError, match="cpu_plain_float64; that library has float32"):
        flip(np.ones(2))


def test_odd_layouts_and_overlapping_outs_give_the_plain_result(flip):
    x = flip(vector()[::-1].copy(), out=vector())  # leaves a shortcut
    assert flip(x, out=x) is x
    assert x.tolist() == [3, 2, 1, 0]
    wide = np.zeros(8, np.float32)
    flip(vector(8)[::2], out=wide[::-2])
    assert wide.tolist() == [0, 0, 0, 2, 0, 4, 0, 6]
    assert flip(np.frombuffer(b"\0" + vector().tobytes(), np.float32, offset=1))[0] == 3


def test_an_empty_result_calls_no_kernel(flip):
    assert flip(vector(0)).shape == (0,)
    assert flip.ran == []


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": [1.0]}, TypeError, "X must be a NumPy or CuPy array, not list"),
        ({"x": np.ma.array(vector())}, TypeError, "masked"),
        ({"x": vector().astype(">f4")}, TypeError, "native byte order"),
        ({"x": np.ones((2, 2), np.float32)}, ValueError, "flip: X must be a vector"),
        ({"repaet": 1}, TypeError, "'repaet'. Did you mean 'repeat'"),
        ({"repeat": 1.0}, TypeError, "flip: repeat=1.0: it takes integers"),
        ({"repeat": 2**60}, ValueError, "must lie within"),
        ({"gain": "1"}, TypeError, "real numbers"),
        ({"use_cudnn": "no"}, TypeError, "use_cudnn='no'"),
        ({"library": "plian"}, ValueError, "Did you mean 'plain'"),
        ({"place": "cpuu"}, ValueError, "Did you mean 'cpu'"),
        ({"place": 0}, TypeError, "place must be a name"),
        ({"out": np.ones(5, np.float32)}, ValueError, r"out is float32 of shape \(5,\)"),
        ({"out": np.ones(4)}, ValueError, "out is float64"),
        ({"out": np.frombuffer(bytes(16), np.float32)}, ValueError, "read-only"),
        ({"out": np.lib.stride_tricks.as_strided(vector(), (4,), (0,))}, ValueError, "itself"),
        ({"out": (vector(), vector())}, ValueError, "must hold 1 array"),
    ],
)
def test_a_bad_call_is_refused_before_the_kernel_runs(flip, arguments, error, message):
    for similar in {}, {"repeat": 1}, {"out": vector()}:  # each leaves a shortcut
        flip(vector(), **similar)
    flip.ran.clear()
    with pytest.raises(error, match=message):
        flip(**{"x": vector()} | arguments)
    assert flip.ran == []


def test_an_output_too_large_to_allocate_is_a_clear_error(flip):
    with pytest.raises(MemoryError, match=r"flip: .* too large to allocate"):
        flip(vector(), repeat=memory.available_bytes() // 8)


def test_the_gradient_function_checks_grad_out(flip):
    flip_grad = gradient_of(flip)
    assert list(inspect.signature(flip_grad).parameters)[:3] == ["grad_out", "x", "repeat"]
    assert flip_grad(vector(), vector()).tolist() == [3, 2, 1, 0]
    with pytest.raises(ValueError, match=r"grad_out is float32 of shape \(3,\)"):
        flip_grad(vector(3), vector())
    with pytest.raises(TypeError, match="missing a required argument: 'x'"):
        flip_grad(vector())


def test_numpy_arrays_sent_to_a_place_come_back_and_do_not_mix_with_its_own(flip):
    class Boxed:
        def __init__(self, array):
            self.array, self.shape, self.dtype = array, array.shape, array.dtype

    class Box(optest.Place):
        name = "box"
        to_device = staticmethod(Boxed)

        def owns(self, array):
            return isinstance(array, Boxed)

        def to_host(self, array):
            return array.array

    optest.register_place(Box())
    optest.register_kernel("flip", place="box", dtypes=["float32"])(
        lambda x, **_: Boxed(x.array[::-1])
    )
    assert flip(vector(), place="box", out=vector()).tolist() == [3, 2, 1, 0]
    assert isinstance(flip(Boxed(vector())), Boxed)
    with pytest.raises(TypeError, match="mix NumPy and device arrays"):
        flip(Boxed(vector()), out=vector())
    with pytest.raises(ValueError, match="the operands are on box"):
        flip(Boxed(vector()), place="cpu")


def test_a_repeated_call_tells_apart_values_that_compare_equal():
    zero = np.full(1, -0.0, np.float32)
    biases = [0.0, -0.0, np.float32(0), np.int32(-(2**31)), np.float32(-0.0)] * 2
    results = np.concatenate([ok.scale(zero, bias=bias) for bias in biases])
    assert results.tobytes() == np.array(biases, np.float32).tobytes()


@pytest.mark.parametrize("name", ["elementwise_add", "batch_norm"], ids=["skipping", "whole"])
def test_wrt_gives_the_named_gradients_in_its_order(name):
    op, gradient = registry.op(name), getattr(ok, f"{name}_grad")
    x = vector(12).reshape(4, 3)
    operands = (x**2, x, *[vector(3) + 1] * (len(op.inputs) - 1))
    first, second = gradient(*operands)[:2]
    for _ in range(2):  # the second call takes a shortcut
        np.testing.assert_array_equal(gradient(*operands, wrt=op.inputs[1]), second)
        np.testing.assert_equal(gradient(*operands, wrt=op.inputs[1::-1]), (second, first))
    out = np.empty_like(second)
    with optest.trace():
        assert gradient(*operands, wrt=[op.inputs[1]], out=out) is out
    np.testing.assert_array_equal(out, second)


@pytest.mark.parametrize("wrt", [[], "x", ["X", "X"], [["X"]], "Mean", 0])
def test_wrt_must_name_differentiable_slots(wrt):
    x, parameter = vector(12).reshape(4, 3), vector(3)
    with pytest.raises(TypeError if wrt == 0 else ValueError, match="batch_norm: wrt="):
        ok.batch_norm_grad(x, x, *[parameter] * 4, wrt=wrt)
