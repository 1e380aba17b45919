"""A torch custom autograd function, checked in both directions. Run it with pytest."""

import pytest

import optest

torch = pytest.importorskip("torch")


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x.float() * x.float().sigmoid()).to(x.dtype)

    @staticmethod
    def backward(ctx, grad_out):
        x = ctx.saved_tensors[0].float()
        gate = x.sigmoid()
        return (grad_out * gate * (1 + x * (1 - gate))).to(grad_out.dtype)


class SwishMissingATerm(Swish):
    @staticmethod
    def backward(ctx, grad_out):
        return grad_out * ctx.saved_tensors[0].sigmoid()


def reference(x):
    return x * x.sigmoid()  # x arrives as a float64 tensor


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_swish(dtype):
    x = torch.randn(16, 33, generator=torch.Generator().manual_seed(0)).to(dtype)
    optest.check(Swish.apply, reference, x)
    optest.check_grad(optest.autograd(Swish.apply), reference, x)


def test_a_wrong_backward_is_caught():
    x = torch.linspace(-3, 3, 100).half()
    with pytest.raises(AssertionError, match="gradient"):
        optest.check_grad(optest.autograd(SwishMissingATerm.apply), reference, x)
