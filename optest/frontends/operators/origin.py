"""Concludes the Case of a registered operator, under the operator's name."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from optest import ledger
from optest.explain import keeping
from optest.explain.saved_case import SavedCase
from optest.frontends.conclusion import Origin, conclude
from optest.frontends.settings import saved_settings
from optest.model.case import Case, HandSet
from optest.model.result import Result
from optest_kernels.core.errors import UnsupportedError

from .call import OperatorCall, Skipped

__unittest = __tracebackhide__ = True  # keeps this module's frames out of tracebacks


def concluded(
    call: OperatorCall,
    case: Case,
    keywords: Mapping[str, Any] | None = None,
    loosened: Sequence[str] = (),
) -> Result:
    """`keywords` are what else a replay needs to build the case; without them it is not saved."""
    op, kernel = call.op, call.kernel(backward=case.gradient is not None)

    def saved(failing: Case) -> SavedCase:
        inputs, attrs = call.signature.call_of(failing)
        tolerance = failing.tolerance and dataclasses.asdict(failing.tolerance)
        return SavedCase(
            tuple(inputs),
            failing.seed,
            failing.gradient is not None,
            keywords={**(keywords or {}), "tolerance": tolerance},
            op=op.name,
            variant=call.variant.name,
            attrs=attrs,
            settings=saved_settings(failing),
            libraries=call.signature.libraries(),
        )

    registered = [op.given_reference, None if kernel.planned else kernel.function]
    origin = Origin(
        record_of(call, *_hand_set(case.tolerance), *loosened),
        None if keywords is None else saved,
        lambda: keeping.options_loading(list(filter(None, registered))),
        (f"Operator: {op.name} on {call.variant}, with {_attributes(call)}",),
    )
    with refusal_as_skip():
        return conclude(case, origin)


def record_of(call: OperatorCall, *loosened: str) -> ledger.Record:
    place, library, dtype = call.variant
    return ledger.Record(place, library, dtype.name, call.op.name, loosened=loosened)


@contextmanager
def refusal_as_skip() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as refusal:
        raise Skipped(str(refusal)) from None


def _hand_set(tolerance: HandSet | None) -> list[str]:
    if tolerance is None:
        return []
    limits = [f"{name}={value:g}" for name, value in vars(tolerance).items() if value]
    return [f"hand-set {', '.join(limits) or 'exact match'}"]


def _attributes(call: OperatorCall) -> str:
    changed = [
        f"{name}={value!r:.80}"
        for name, value in call.attrs.items()
        if repr(value) != repr(call.op.attributes[name].default)
    ]
    return ", ".join(changed) or "the default attributes"
