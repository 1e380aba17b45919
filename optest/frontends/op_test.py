"""OpTest: describe one call of an operator, and have it checked on every variant."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, Unpack

from optest import rerun
from optest.model.case import HandSet
from optest_kernels.core import registry
from optest_kernels.core.dtypes import Array
from optest_kernels.core.place import Place

from .operators import checking, stated
from .operators.call import OperatorCall, Skipped
from .operators.pins import place_name
from .operators.variant_case import VariantCase
from .settings import Settings

Names = str | Iterable[str]
C = TypeVar("C", bound=type)

__unittest = __tracebackhide__ = True  # keeps this module's frames out of tracebacks


class OpTest(VariantCase):
    """Set `op_type`, `inputs` and `attrs` in `setUp`, then call the checks.

    Each test method becomes one test per variant, and `self.dtype`, `self.library` and
    `self.place` say which. Pin any of them in `init_dtype` or `init_kernel_type`, as a class
    attribute, or in `setUp`. `self.outputs` is optional, and `self.rng` is seeded per test.
    """

    _no_grad_reason: str | None = None

    def check_output(
        self,
        atol: float | None = None,
        rtol: float | None = None,
        no_check_set: Names | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        """Judge the outputs against the reference, and against `self.outputs` if it is set.

        `atol` and `rtol` replace the derived bound, and the report lists them as hand-set.
        `vary`, `shapes`, `sizes`, `isolate`, `timeout` and `budget` are as in `optest.check`.
        """
        op_call = self._op_call()
        checking.check_outputs(
            op_call,
            seed=rerun.seed(),
            expected=self._expected_outputs(),
            unchecked=as_names(no_check_set),
            tolerance=_hand_set(atol=atol, rtol=rtol),
            **settings,
        )

    def check_grad(
        self,
        inputs_to_check: Names,
        output_names: Names,
        no_grad_set: Names | None = None,
        *,
        max_relative_error: float | None = None,
        atol: float | None = None,
        rtol: float | None = None,
        user_defined_grads: Sequence[Array] | None = None,
        user_defined_grad_outputs: Array | Sequence[Array] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        """Judge the gradients of the named inputs, seeded through the named outputs.

        `user_defined_grads` must agree as well. They belong to `user_defined_grad_outputs`, or
        without those to the mean of the outputs.
        """
        op_call = self._op_call()
        if self._no_grad_reason is not None:
            raise Skipped(f"gradient check waived: {self._no_grad_reason}")
        slots, excluded = as_names(inputs_to_check), as_names(no_grad_set)
        op_call.op.slot_positions("input", excluded)
        if both := sorted(set(slots) & set(excluded)):
            raise ValueError(f"{', '.join(both)} is in both inputs_to_check and no_grad_set")
        checking.check_gradients(
            op_call,
            slots,
            as_names(output_names),
            seed=rerun.seed(),
            grad_out=user_defined_grad_outputs,
            expected=user_defined_grads,
            tolerance=_hand_set(atol=atol, rtol=rtol, max_relative_error=max_relative_error),
            **settings,
        )

    def check_output_customized(self, checker: Callable[[list[Array]], object]) -> None:
        """Hand the outputs, as a list of NumPy arrays, to a function that asserts on them."""
        stated.check_with(self._op_call(), checker)

    def check_output_with_place(self, place: Place | str, *args: Any, **kwargs: Any) -> None:
        """`check_output` on the variants of one place; on the others it does nothing."""
        if self._runs_on(place):
            self.check_output(*args, **kwargs)

    def check_grad_with_place(self, place: Place | str, *args: Any, **kwargs: Any) -> None:
        """`check_grad` on the variants of one place; on the others it does nothing."""
        if self._runs_on(place):
            self.check_grad(*args, **kwargs)

    def _op_call(self) -> OperatorCall:
        variant = self._current_variant()
        if self.inputs is None:
            raise ValueError(f"{type(self).__name__} must set self.inputs before a check")
        return OperatorCall.of(registry.op(self.op_type), variant, self.inputs, self.attrs or {})

    def _expected_outputs(self) -> Mapping[str, Any]:
        if not isinstance(self.outputs, Mapping | None):
            raise TypeError(f"self.outputs must be a dict, not {type(self.outputs).__name__}")
        return self.outputs or {}

    def _runs_on(self, place: Place | str) -> bool:
        wanted = registry.place(str(place_name(place))).name
        if wanted == self._current_variant().place:
            return True
        self._refusal = f"this test asks for the place {wanted}"
        return False


def skip_check_grad_ci(reason: str) -> Callable[[C], C]:
    """Class decorator: the gradient checks of this class skip, with the reason."""
    if not isinstance(reason, str) or not reason.strip():
        raise ValueError("skip_check_grad_ci needs reason='...'")

    def waive(cls: C) -> C:
        cls._no_grad_reason = reason  # type: ignore[attr-defined]
        return cls

    return waive


def as_names(names: Names | None) -> list[str]:
    if isinstance(names, set | frozenset):
        return sorted(names)
    return [names] if isinstance(names, str) else list(names or ())


def _hand_set(**limits: float | None) -> HandSet | None:
    chosen = {name: limit for name, limit in limits.items() if limit is not None}
    for name, limit in chosen.items():
        if not 0 <= limit < float("inf"):
            raise ValueError(f"{name} must be finite and not negative, not {limit!r}")
    return HandSet(**chosen) if chosen else None
