"""A torch or JAX reference stays in float64, and cannot trip an assert on a GPU."""

import numpy as np
import pytest

import optest

VALUES = np.random.default_rng(0).standard_normal((4, 64)).astype(np.float32)


def dtypes_seen(reference, kernel, x):
    seen = set()

    def noting(x):
        y = reference(x)
        seen.add(str(y.dtype))
        return y

    optest.check(kernel, noting, x, nan="unspecified")
    return seen


@pytest.mark.parametrize(
    "upcast",
    [
        "x.float()",
        "x.to(torch.float32)",
        "x.type(torch.float)",
        "x.to(single)",
        "x.cumsum(0, dtype=torch.float32) * 0 + x.float()",
        "torch.zeros(x.shape).add_(x)",
        "x.float() @ single",
    ],
)
def test_torch_stays_in_float64(torch, upcast):
    def reference(x):
        return eval(upcast, {"x": x, "torch": torch, "single": torch.tensor(np.eye(64, dtype="f"))})

    assert dtypes_seen(reference, torch.clone, torch.tensor(VALUES)) == {"torch.float64"}
    assert torch.get_default_dtype() == torch.float32


def test_a_seed_gives_both_sides_the_same_mask(torch):
    def dropout(x):
        return 2 * x * (torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) < 0.5)

    assert optest.check(dropout, dropout, torch.tensor(VALUES), nan="unspecified").share == 0


def test_torch_keeps_the_casts_that_are_meant(torch):
    x = torch.tensor(VALUES)

    def truncated(x):
        return (x.float().view(torch.int32) & -65536).view(torch.float32)

    optest.check(truncated, truncated, x, nan="unspecified", skip_probes="mantissa", reason="cut")
    optest.check(
        lambda x: x.float().double(),
        lambda x: x.float().double(),
        x.double() / 3,
        skip_probes="mantissa",
        reason="a cast",
    )


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_an_upcasting_reference_still_shows_a_dropped_term(library, request):
    module = request.getfixturevalue(library)
    if library == "torch":
        x, upcast, stop = module.tensor(VALUES), module.Tensor.float, module.Tensor.detach
    else:
        x, stop = module.numpy.asarray(VALUES), module.lax.stop_gradient
        upcast = module.jit(lambda x: x.astype("float32"))

    def norm(x, stop=lambda x: x):
        x = upcast(x)
        return x / (stop((x * x).mean(-1)[:, None]) + 1e-6) ** 0.5

    optest.check_grad(optest.autograd(norm), norm, x, nan="unspecified")
    with pytest.raises(AssertionError, match="gradient of input 0") as caught:
        optest.check_grad(optest.autograd(lambda x: norm(x, stop)), norm, x)
    assert "seems to compute in float32" not in str(caught.value)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_float32_angles_pass_against_the_same_code_in_float64(library, request):
    module = request.getfixturevalue(library)
    xp = module if library == "torch" else module.numpy

    def rotate(x):
        angles = xp.arange(len(x), dtype=xp.float32) / 1.7
        return x[:, 0] * xp.cos(angles) - x[:, 1] * xp.sin(angles)

    x = xp.asarray(np.resize(VALUES, (4096, 2)))
    assert optest.check(rotate, rotate, x, budget=0.01).share > 0


def test_a_jax_reference_that_cannot_be_traced_is_called_as_it_is(jax):
    optest.check(jax.numpy.tanh, lambda x: np.tanh(np.asarray(x)), jax.numpy.asarray(VALUES))


def test_a_value_outside_the_domain_never_reaches_the_device(torch):
    from torch.utils._pytree import tree_map_only

    from optest.running.torch_references import reference_mode

    on_device = []

    class Remote(torch.Tensor):
        """Stands in for a GPU's tensor, and notes the operators that run on its device."""

        def __new__(cls, data):
            return cls._make_wrapper_subclass(
                cls, data.shape, data.stride(), dtype=data.dtype, device="meta"
            )

        def __init__(self, data):
            self.held = data

        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, func, types, args, kwargs):
            on_device.append(func.overloadpacket.__name__)
            to_host = kwargs.pop("device", None) == torch.device("cpu")
            result = func(*tree_map_only(cls, lambda x: x.held, args), **kwargs)
            return result if to_host else tree_map_only(torch.Tensor, cls, result)

    def loss(p):
        with reference_mode(p.device, widen=True):
            return torch.nn.functional.binary_cross_entropy(p.float(), p.clone().clamp_(0, 1))

    inside = torch.tensor([0.25, 0.5], dtype=torch.float64)
    result = loss(Remote(inside))
    assert result.device.type == "meta"
    assert result.held == loss(inside)
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        loss(Remote(inside * 4))
    assert "clamp_" in on_device
    assert "binary_cross_entropy" not in on_device
