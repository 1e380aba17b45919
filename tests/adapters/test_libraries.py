"""optest.check and optest.check_grad on the arrays of torch, JAX and Paddle."""

import subprocess
import sys

import numpy as np
import pytest

import optest
from optest import ledger
from optest_kernels.core import registry

VALUES = np.random.default_rng(0).standard_normal((6, 9)).astype(np.float32)


@pytest.fixture
def x(torch):
    return torch.tensor(VALUES)


def double(x):
    return 2 * x


def test_no_library_is_imported_until_its_arrays_appear():
    code = """if True:
        import sys, numpy as np, optest, optest.paddle_compat
        optest.check(np.tanh, optest.numpy_reference(np.tanh), np.ones(3, np.float32))
        optest.autograd(np.tanh), optest.is_float16_supported("xpu")
        print(*{"torch", "jax", "cupy", "paddle"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_each_side_gets_the_arrays_it_was_promised(torch, x):
    seen = {"kernel": set(), "reference": set(), "numpy": set()}

    def noting(role):
        return lambda x: seen[role].add((type(x), str(x.dtype))) or 2 * x

    optest.check(noting("kernel"), noting("reference"), x.bfloat16())
    optest.check(double, optest.numpy_reference(noting("numpy")), x.bfloat16())
    assert seen == {
        "kernel": {(torch.Tensor, "torch.bfloat16")},
        "reference": {(torch.Tensor, "torch.float64")},
        "numpy": {(np.ndarray, "float64")},
    }


def test_the_check_is_recorded_on_the_tensors_place(x):
    with ledger.recording() as records:
        optest.check(double, double, x)
    assert [record.place for record in records] == ["cpu"]


def test_dtypes_may_be_torchs(torch, x):
    optest.check(lambda x: (2 * x).half(), double, x, out_dtype=torch.float16)
    with pytest.raises(AssertionError, match="bfloat16"):
        optest.check(lambda x: (2 * x).half(), double, x, out_dtype=torch.bfloat16)


def test_numpy_and_integer_inputs_mix_with_tensors(torch, x):
    def pick(x, rows, columns):
        assert isinstance(rows, torch.Tensor)
        assert isinstance(columns, np.ndarray)
        return x[rows][:, columns.tolist()]

    inputs = x, torch.tensor([0, 3, 3]), np.array([1, 2])
    assert optest.check(pick, pick, *inputs).share == 0
    optest.check_grad(optest.autograd(pick), pick, *inputs)


def test_bfloat16_truncation_is_caught(torch, x):
    def truncating(x):
        return (x.float().tanh().view(torch.int32) >> 16).short().view(torch.bfloat16)

    optest.check(torch.tanh, torch.tanh, x.bfloat16().repeat(4, 1))
    with pytest.raises(AssertionError):
        optest.check(truncating, torch.tanh, torch.linspace(-2, 2, 999).bfloat16())


def test_ignored_strides_are_caught(x):
    def as_if_dense(x):
        dense = x.as_strided(x.shape, (x.shape[1], 1))
        return 2 * dense

    with pytest.raises(AssertionError, match=r"transposed|sliced|strided"):
        optest.check(as_if_dense, double, x)


def test_a_changed_input_is_caught_and_the_users_tensor_is_spared(x):
    with pytest.raises(AssertionError, match=r"changed|modified|wrote"):
        optest.check(lambda x: x.mul_(2).clone(), double, x)
    np.testing.assert_array_equal(x, VALUES)


def test_a_write_past_out_is_caught(torch, x):
    def overrunning(x, out):
        out.copy_(2 * x)
        out.as_strided((out.numel() + 1,), (1,))[-1] = 0

    optest.check(lambda x, out: torch.mul(x, 2, out=out), double, x)
    with pytest.raises(AssertionError, match=r"guard|past|outside"):
        optest.check(overrunning, double, x)


def test_a_reused_result_buffer_is_caught(torch, x):
    buffer = torch.empty_like(x)
    with pytest.raises(AssertionError, match="earlier"):
        optest.check(lambda x: torch.mul(x, 2, out=buffer), double, x)


def test_a_cache_keyed_on_the_address_is_caught(x):
    cache = {}

    def caching(x):
        return cache.setdefault(x.data_ptr(), (x, 2 * x))[1].clone()

    with pytest.raises(AssertionError):
        optest.check(caching, double, x)


def test_an_input_that_requires_a_gradient_still_does(torch, x):
    def backward(grad_out, x):
        x.tanh().backward(grad_out)
        return x.grad

    optest.check_grad(backward, lambda x: np.tanh(x.numpy()), x.requires_grad_())
    assert x.grad is None


def test_autograd_follows_wrt_and_skips_integer_outputs(torch, x):
    def scaled_maxima(x, y):
        return tuple((x * y).max(dim=1))

    optest.check_grad(optest.autograd(scaled_maxima), scaled_maxima, x, x + 3, wrt=[1])


def test_a_function_cut_from_the_graph_fails(torch, x):
    with pytest.raises(AssertionError, match="gradient"):
        optest.check_grad(optest.autograd(lambda x: x.detach().tanh()), torch.tanh, x)


def test_misuse_is_named():
    with pytest.raises(TypeError, match=r"needs torch, JAX or Paddle inputs.*numpy\.ndarray"):
        optest.check_grad(optest.autograd(np.tanh), np.tanh, VALUES)
    for wrapper in optest.autograd, optest.numpy_reference:
        with pytest.raises(TypeError, match="takes a function"):
            wrapper(VALUES)


def test_jax_references_run_in_float64_while_the_users_mode_stays(jax):
    modes = set()

    def noting(x):
        modes.add((x.dtype.name, jax.numpy.zeros(1).dtype.name))
        return 2 * x

    optest.check(noting, noting, jax.numpy.asarray(VALUES, "bfloat16"))
    assert modes == {("bfloat16", "float32"), ("float64", "float64")}
    assert not jax.config.jax_enable_x64


def test_a_wrong_jax_gradient_is_caught(jax):
    def product(x, y):
        return x * y

    def leaky(x, y):
        return x * jax.lax.stop_gradient(y)

    inputs = jax.numpy.asarray(VALUES), jax.numpy.asarray(VALUES[::-1])
    optest.check_grad(optest.autograd(leaky), product, *inputs, wrt=[0])
    with pytest.raises(AssertionError, match="gradient"):
        optest.check_grad(optest.autograd(leaky), product, *inputs)


def test_an_old_jax_is_named(jax, monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 7, 2))
    with pytest.raises(ImportError, match=r"needs JAX 0\.8 or newer"):
        optest.check(double, double, jax.numpy.asarray(VALUES))


def test_a_jax_kernel_may_donate_its_input(jax):
    donating = jax.jit(double, donate_argnums=0)
    assert optest.check(donating, double, jax.numpy.asarray(VALUES)).share == 0


def test_a_jax_kernel_cannot_take_out(jax):
    with pytest.raises(TypeError, match="immutable"):
        optest.check(lambda x, out: None, double, jax.numpy.asarray(VALUES))


def test_paddle_tensors():
    paddle = pytest.importorskip("paddle")
    x = paddle.to_tensor(VALUES)
    optest.check(lambda x: x.cast("bfloat16"), lambda x: x, x, out_dtype=paddle.bfloat16)
    optest.check_grad(optest.autograd(paddle.tanh), paddle.tanh, x)
    with pytest.raises(AssertionError, match="gradient"):
        optest.check_grad(optest.autograd(paddle.sin), paddle.tanh, x)


@pytest.mark.cuda
def test_cupy_arrays():
    if reason := registry.place("cuda").missing():
        pytest.skip(reason)
    import cupy

    x = cupy.asarray(VALUES)
    optest.check(lambda x, out: cupy.tanh(x, out=out), cupy.tanh, x.astype("float16"))
    optest.check_grad(lambda grad_out, x: grad_out * cupy.cos(x), cupy.sin, x)
    with pytest.raises(AssertionError, match="modified"):
        optest.check(lambda x: cupy.tanh(x, out=x).copy(), cupy.tanh, x)


def test_inference_mode_is_named_and_the_kernel_is_not_blamed():
    torch = pytest.importorskip("torch")
    with torch.inference_mode(), pytest.raises(ValueError, match="inference_mode"):
        optest.check_grad(optest.autograd(torch.tanh), torch.tanh, torch.linspace(-1, 1, 9))
