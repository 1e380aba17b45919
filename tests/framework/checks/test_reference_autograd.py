"""What a reference's own autograd adds to a gradient check, and how far it is believed."""

import numpy as np
import pytest
from support.maths import normal

import optest
from optest.model.verdict import CheckFailure
from optest_kernels.core.dtypes import FLOAT32


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_one_element_among_many_behind_a_scalar(torch):
    def backward(factor):
        def kernel(dy, x):
            dx = dy.float() * x.float().cos()
            dx[12345] *= factor
            return dx.bfloat16()

        return kernel

    x = torch.from_numpy(normal(30000)).bfloat16()
    x[12345] = 0.25
    optest.check_grad(backward(1), lambda x: x.sin().sum(), x)
    with pytest.raises(CheckFailure, match=r"1 of 30000 elements(.|\n)*index \(12345,\)"):
        optest.check_grad(backward(1.5), lambda x: x.sin().sum(), x)


def test_a_wrong_rule_in_the_reference_condemns_no_right_kernel(torch):
    def reference(x):
        return x * x.square().sum(-1, keepdim=True).detach()

    def right(dy, x):
        return dy * x.square().sum(-1, keepdim=True) + 2 * x * (dy * x).sum(-1, keepdim=True)

    x = torch.from_numpy(normal(4, 30))
    optest.check_grad(right, reference, x)
    with pytest.raises(CheckFailure, match="reference's own autograd does not match"):
        optest.check_grad(optest.autograd(reference), reference, x)


def test_one_that_cannot_be_differentiated_is_differenced(torch):
    def reference(x):
        return torch.from_numpy(np.cumsum(x.numpy(), -1))

    x = torch.from_numpy(normal(4, 30))
    optest.check_grad(optest.autograd(lambda x: x.cumsum(-1)), reference, x)
    with pytest.raises(CheckFailure, match="4 of 4 slices"):
        optest.check_grad(lambda dy, x: dy.cumsum(-1), reference, x)


@pytest.mark.parametrize("name", ["sinc", "std"])
def test_a_kernel_may_cancel_what_its_backward_formula_does(torch, name):
    function = {"sinc": torch.sinc, "std": lambda x: x.std(-1)}[name]
    x = torch.from_numpy(normal(200, 2))
    x[:20] = x[:20] / 300 + (name == "std")  # near zero, or nearly equal
    declared = {"skip_probes": ["offset"], "reason": "it leaves two values one ulp apart"}
    optest.check_grad(optest.autograd(function), function, x, **declared)
    scaled = optest.autograd(lambda x: function(x) * 1.0001)
    with pytest.raises(CheckFailure):
        optest.check_grad(scaled, function, x, **declared)


def test_few_terms_of_a_varied_shape_may_be_stored_before_they_cancel(torch):
    def centred(x):
        return x - x.mean(-1, keepdim=True)

    def long_rows_only(x):
        return centred(x) if x.shape[-1] > 2 else x - 0.8 * x.mean(-1, keepdim=True)

    x = torch.from_numpy(normal(16, 48)).bfloat16()
    optest.check_grad(optest.autograd(centred), centred, x, vary=True)
    with pytest.raises(CheckFailure, match="probe 'shapes'"):
        optest.check_grad(optest.autograd(long_rows_only), centred, x, vary=True)


@pytest.mark.parametrize("flaw", ["float32", "noisy"])
def test_a_coarse_backward_formula_lends_no_room(torch, flaw):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach().numpy()
            return x.sin()

        @staticmethod
        def backward(ctx, dy):
            slope = np.cos(ctx.x)
            slope = slope.astype(FLOAT32) if flaw == "float32" else slope + 1e5 - 1e5
            return dy * torch.from_numpy(slope)

    def backward(dy, x):
        dx = dy * x.cos()
        dx[7] *= 1.05
        return dx

    x = torch.from_numpy(normal(50) / 4)
    x[7] = 1.2  # where a small step changes the float32 slope
    with pytest.raises(CheckFailure) as caught:
        optest.check_grad(backward, Sine.apply, x)
    assert caught.value.verdict.faults[0].probe is None


def test_jax():
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.asarray(normal(2, 40))
    with pytest.raises(CheckFailure, match=r"1 of 80 elements(.|\n)*index \(1, 7\)"):
        optest.check_grad(
            lambda dy, x: (dy[:, None] * jnp.cos(x)).at[1, 7].multiply(1.5),
            lambda x: jnp.sin(x).sum(-1),
            x,
        )
