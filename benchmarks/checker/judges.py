"""The checkers being compared. Each returns its complaint, or None for a pass."""

import importlib
import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias
from unittest import mock

import numpy as np

import optest
from optest.explain import keeping
from optest_kernels import peers
from optest_kernels.core.dtypes import FLOAT64, FLOATS, Array, is_floating

from .trial import Trial, arguments, as_tuple, bare, widened

Judge: TypeAlias = Callable[[Trial, int], str | None]
_STEP = 1e-6  # of a float64 central difference, as in gradcheck


def by_optest(trial: Trial, seed: int) -> str | None:
    check = optest.check_grad if trial.backward else optest.check
    with keeping.paused(), warnings.catch_warnings(action="ignore"):  # a warning is not a verdict
        return _complaint(
            lambda: check(trial.kernel, trial.reference, *trial.inputs, seed=seed, **trial.contract)
        )


def by_assert_close(trial: Trial, seed: int, **tolerances: float) -> str | None:
    """One call, against the float64 answer rounded to the result's dtype."""
    import torch

    given = arguments(trial, seed)
    exact = (trial.exact_backward or _differences(trial)) if trial.backward else trial.reference
    expected = as_tuple(exact(*widened(given)))
    if "out" in inspect.signature(trial.kernel).parameters:
        actual: tuple[Array, ...] = (np.zeros(expected[0].shape, given[0].dtype),)
        trial.kernel(*given, out=actual[0])
    else:
        actual = tuple(map(np.array, as_tuple(trial.kernel(*given))))
    rounded = [
        np.array(right if is_floating(got.dtype) else np.rint(right)).astype(got.dtype)
        for got, right in zip(actual, expected, strict=True)
    ]
    tensors = [[peers.to_torch(x) for x in side] for side in (actual, rounded)]
    return _complaint(lambda: torch.testing.assert_close(*tensors, equal_nan=True, **tolerances))


def by_flat_tolerance(trial: Trial, seed: int) -> str | None:
    return by_assert_close(trial, seed, atol=1e-2, rtol=1e-2)


def by_gradcheck(trial: Trial, seed: int) -> str | None:
    """Fast mode with its default tolerances, differencing the float64 reference."""
    import torch

    floating = [at for at, x in enumerate(trial.inputs) if getattr(x, "dtype", None) in FLOATS]

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(_: Any, *leaves: Any) -> Any:
            moved = dict(zip(floating, map(peers.to_numpy, leaves), strict=True))
            inputs = [moved.get(at, x) for at, x in enumerate(trial.inputs)]
            return tuple(map(torch.tensor, as_tuple(trial.reference(*inputs))))

        @staticmethod
        def backward(_: Any, *grad_out: Any) -> Any:
            rounded = bare(tuple(x.numpy().astype(trial.inputs[0].dtype) for x in grad_out))
            gradients = as_tuple(trial.kernel(rounded, *(x.copy() for x in trial.inputs)))
            return tuple(torch.tensor(gradient.astype(FLOAT64)) for gradient in gradients)

    torch.manual_seed(seed)
    leaves = [torch.tensor(trial.inputs[at].astype(FLOAT64), requires_grad=True) for at in floating]
    options = {"fast_mode": True, "check_undefined_grad": False, "nondet_tol": 1e-5}
    module = importlib.import_module("torch.autograd.gradcheck")
    # On failure it would build the whole Jacobian, only for its message.
    with mock.patch.object(module, "_run_slow_mode_and_get_error", return_value=""):
        passed = module.gradcheck(Function.apply, leaves, raise_exception=False, **options)
    return None if passed else "Jacobian mismatch"


JUDGES: dict[str, Judge] = {
    "optest": by_optest,
    "assert_close": by_assert_close,
    "flat 1e-2": by_flat_tolerance,
    "gradcheck": by_gradcheck,
}
BACKWARD_ONLY = {"gradcheck"}


def _complaint(check: Callable[[], Any]) -> str | None:
    try:
        check()
    except (AssertionError, ValueError) as error:  # a refusal to judge is no pass either
        return str(error).strip().partition("\n")[0] or "flagged"
    return None


def _differences(trial: Trial) -> Callable[..., tuple[Array, ...]]:
    """A float64 backward made of two reference calls per input element."""

    def gradient(grad_out: Any, inputs: tuple[Array, ...], x: Array) -> Array:
        def loss(index: tuple[int, ...], value: float) -> float:
            x[index] = value
            return sum(map(np.vdot, as_tuple(grad_out), as_tuple(trial.reference(*inputs))))

        slopes = np.empty_like(x)
        for index, value in np.ndenumerate(x.copy()):
            slopes[index] = (loss(index, value + _STEP) - loss(index, value - _STEP)) / (2 * _STEP)
            x[index] = value
        return slopes

    return lambda grad_out, *inputs: tuple(
        gradient(grad_out, inputs, x) for x in inputs if is_floating(x.dtype)
    )
