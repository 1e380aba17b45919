"""A torch module as the kernel, the reference or both."""

import copy
import math

import pytest
from support.cases import failure_of

import optest

torch = pytest.importorskip("torch")
nn = torch.nn
X = torch.randn(6, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _seeded_parameters():
    torch.manual_seed(0)


class Affine(nn.Module):
    def __init__(self, formula=lambda x, w, b: x * w + b, names=("weight", "bias")):
        super().__init__()
        self.formula, self.names, self.extension = formula, names, math  # no deepcopy takes this
        for name, fill in zip(names, (torch.ones, torch.zeros), strict=True):
            setattr(self, name, nn.Parameter(fill(8)))

    def forward(self, x):
        return self.formula(x, *(getattr(self, name) for name in self.names))


class Tracking(nn.Module):
    """Keeps a running mean, in a buffer that it replaces."""

    def __init__(self, momentum):
        super().__init__()
        self.momentum = momentum
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x):
        self.mean = (1 - self.momentum) * self.mean + self.momentum * x.mean(0)
        return 2 * x


def test_two_modules_share_the_kernels_values():
    assert optest.check(nn.Linear(8, 3), nn.Linear(8, 3), X).notes == ()


@pytest.mark.parametrize(
    ("formula", "name"), [(lambda x, w, b: x + b, "weight"), (lambda x, w, b: x * w, "bias")]
)
def test_a_dropped_parameter_is_caught_at_its_initial_value(formula, name):
    assert f"module.{name}" in failure_of(optest.check, Affine(formula), Affine(), X)


def test_parameters_of_other_names_are_paired_by_order():
    result = optest.check(Affine(names=("gamma", "beta")), Affine(), X)
    assert "paired by order: gamma with weight, beta with bias" in str(result)


@pytest.mark.parametrize(
    ("kernel", "reference", "why"),
    [
        (Affine(), lambda x: x, "only one side is a module"),
        (lambda x: x + 0, Affine(), "only one side is a module"),
        (nn.Identity(), Affine(), "cannot be paired"),
    ],
)
def test_unpaired_parameters_stay_constants_and_the_result_says_so(kernel, reference, why):
    assert why in str(optest.check(kernel, reference, X))


def test_the_gradients_of_parameters_are_checked():
    optest.check_grad(optest.autograd(Affine()), Affine(), X)
    cut = Affine(lambda x, w, b: x * w.detach() + b)
    text = failure_of(optest.check_grad, optest.autograd(cut), Affine(), X)
    assert text.startswith("gradient of module.weight")


def test_an_update_of_a_buffer_is_checked():
    optest.check(Tracking(0.25), Tracking(0.25), X)
    for wrong in Tracking(0.5), Tracking(0):
        text = failure_of(optest.check, wrong, Tracking(0.25), X)
        assert text.startswith("module.mean, as updated")


@pytest.mark.filterwarnings("error")
def test_a_running_mean_that_stays_zero_draws_no_warning():
    optest.check(nn.BatchNorm1d(8).eval(), nn.BatchNorm1d(8).eval(), X)


def test_the_users_modules_come_back_unchanged():
    kernel, reference = nn.BatchNorm1d(8), nn.BatchNorm1d(8)
    before = copy.deepcopy(kernel.state_dict())
    optest.check(kernel, reference, X, domain=(-9, 9), budget=0.5)
    optest.check_grad(optest.autograd(kernel), reference, X, domain=(-9, 9), budget=0.2)
    optest.check(kernel, lambda x: (x - x.mean(0)) / (x.var(0, False) + 1e-5).sqrt(), X, budget=0.1)
    for module in kernel, reference:
        torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
        assert module.weight.grad is None


def test_names_pair_first_and_a_spare_buffer_unpairs_nothing():
    reference = Affine(lambda x, b, w: x * w + b, names=("bias", "weight"))
    reference.register_buffer("spare", torch.ones(2))
    optest.check(Affine(names=("weight", "beta")), reference, X)
    assert "module.weight" in failure_of(optest.check, Affine(lambda x, w, b: x + b), reference, X)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_module_that_no_copy_can_stand_for_keeps_its_own_parameters():
    layer, captive = nn.Linear(8, 3), Affine()
    captive.formula = lambda x, *_: x * captive.weight
    for kernel, reference in (torch.jit.script(layer), layer), (captive, Affine()):
        assert "compiled, or captures" in str(optest.check(kernel, reference, X))


def test_a_table_may_be_derived_from_the_state_at_the_first_call():
    class Lazy(Affine):
        def forward(self, x):
            return x * vars(self).setdefault("packed", self.weight.clone()) + self.bias

    optest.check(Lazy(), Affine(), X)


@pytest.mark.parametrize("persistent", [True, False])
def test_a_cache_in_a_buffer_is_an_output(persistent):
    class Cache(nn.Module):
        def __init__(self, row):
            super().__init__()
            self.row = row
            self.register_buffer("keys", torch.zeros(3, 8), persistent)
            self.register_buffer("peak", torch.tensor(50.0))

        def forward(self, x):
            self.keys[self.row] = x[0]
            self.peak.copy_(self.peak.maximum(x.max()))  # not on the given inputs
            return -x

    optest.check(Cache(0), Cache(0), X)
    assert "module.keys" in failure_of(optest.check, Cache(1), Cache(0), X)


def test_a_mask_in_a_buffer_is_not_probed():
    class Masked(nn.Module):
        def __init__(self, fused):
            super().__init__()
            self.fused = fused
            self.register_buffer("mask", torch.ones(6, 8).tril())

        def forward(self, x):
            return x.tril() if self.fused else x.where(self.mask > 0, 0)

    optest.check(Masked(True), Masked(False), X)


class Table(nn.Module):
    def __init__(self, table, use):
        super().__init__()
        self.use = use
        self.register_buffer("table", table)

    def forward(self, x):
        return self.use(x, self.table)


@pytest.mark.parametrize(
    ("table", "use"),
    [(torch.ones(6, 8).tril, torch.mul), (torch.arange(8).roll, lambda x, order: x[:, order])],
    ids=["mask", "permutation"],
)
def test_a_wrong_constant_is_not_given_to_the_reference(table, use):
    assert optest.check(Table(table(0), use), Table(table(0), use), X).notes == ()
    text = failure_of(optest.check, Table(table(1), use), Table(table(0), use), X)
    assert "['table'] differ, so each module kept its own" in text


def test_statistics_that_differ_are_shared_and_named():
    modules = (Table(x, torch.mul) for x in (X[0], torch.ones(8)))
    assert "['table'] differ, and both modules got" in str(optest.check(*modules, X))


def test_the_batch_varies_around_a_modules_own_sizes():
    def first_axis_as_rows(x, w, b):
        return (x.flatten(1)[:, :8] * w + b).reshape(-1, *[1] * (x.ndim - 2), 8).expand(x.shape)

    optest.check(Affine(), Affine(), X, vary=True)
    text = failure_of(optest.check, Affine(first_axis_as_rows), Affine(), X, vary=True)
    assert "probe 'shapes': input 0 (2, 3, 8)" in text
