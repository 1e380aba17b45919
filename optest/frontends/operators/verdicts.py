"""Enters each check of a registered operator in the ledger."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from optest import ledger
from optest.model.result import Result
from optest_kernels.core.errors import UnsupportedError

from .call import OperatorCall, Skipped


@contextmanager
def recorded(
    trial: OperatorCall, *, backward: bool, loosened: Sequence[str] = ()
) -> Iterator[list[Result]]:
    """Record the check made inside, with the results it appends. A refused case is a skip."""
    notes = (*trial.kernel(backward=backward).contract.loosened(), *loosened)
    place, library, dtype = trial.variant

    def record(passed: bool, share: float | None) -> None:
        name = trial.op.name
        ledger.record(
            ledger.Record(place, library, dtype.name, name, backward, passed, share, notes)
        )

    results: list[Result] = []
    try:
        yield results
    except UnsupportedError as refusal:
        raise Skipped(str(refusal)) from None
    except AssertionError as failure:
        record(False, None)
        failure.add_note(f"Operator: {trial.op.name} on {trial.variant}, with {_attributes(trial)}")
        raise
    record(True, max((float(result.share) for result in results), default=None))


def _attributes(trial: OperatorCall) -> str:
    changed = [
        f"{name}={value!r:.80}"
        for name, value in trial.attrs.items()
        if repr(value) != repr(trial.op.attributes[name].default)
    ]
    return ", ".join(changed) or "the default attributes"
