"""Checks a trial as given and at other shapes; a failure is shrunk and saved."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from optest.explain import keeping
from optest.explain.saved_case import SavedCase
from optest.explain.shrinking import shrink
from optest.model.result import Result
from optest.model.verdict import CheckFailure, VacuousCheckWarning
from optest.probes import shapes
from optest.probes.dimensions import describe_shapes
from optest_kernels.core.errors import UnsupportedError

from .call import OperatorCall

__unittest = True  # keeps this module's frames out of tracebacks

Check: TypeAlias = Callable[
    [OperatorCall, bool], Result
]  # one direction, with or without the probes
_WAY_OUT = (
    "If this shape is not valid, raise in the reference, raise optest_kernels.UnsupportedError in"
    " the kernel, or declare skip_probes=['shapes'] with a reason"
)


def check_thoroughly(
    trial: OperatorCall,
    check: Check,
    *,
    probed: bool,
    backward: bool,
    seed: int,
    keywords: Mapping[str, Any],
) -> Result:
    """`keywords` are what else `check_outputs` or `check_gradients` needs to repeat the check."""
    contract = trial.kernel(backward=backward).contract
    # A hand-set tolerance or grad_out was made for the given shapes alone.
    hand_set = any(keywords.get(name) is not None for name in ("tolerance", "grad_out"))
    current = trial
    try:
        result = check(trial, probed)
        if not probed or hand_set or shapes.NAME in contract.skip_probes:
            return result
        reached = False
        for current in shapes.resizings(trial, seed):
            reached |= _check_resized(current, check)
    except CheckFailure as failure:
        if keeping.is_on():
            # Only a failure that a probe found needs the probes to find it again.
            again = {**keywords, "probed": failure.probe not in (None, shapes.NAME)}
            _keep(failure, current, check, backward, seed, again)
        raise
    return dataclasses.replace(result, probes=result.probes + (shapes.NAME,) * reached)


def _check_resized(trial: OperatorCall, check: Check) -> bool:
    """Whether the kernel took the case."""
    where = f"(probe '{shapes.NAME}': {describe_shapes(trial)})"
    try:
        _quietly(check, trial, probed=False)
    except UnsupportedError:
        return False
    except CheckFailure as failure:
        failure.probe = shapes.NAME
        failure.summary += f" {where}"
        if failure.mismatch is None:
            failure.add_note(_WAY_OUT)
        raise
    except Exception as error:
        raised = CheckFailure(f"the kernel raised {error!r:.300} {where}", [_WAY_OUT])
        raised.probe = shapes.NAME
        raise raised from error
    return True


def _quietly(check: Check, trial: OperatorCall, *, probed: bool) -> None:
    """A size that we chose may make a check vacuous, which is no concern of the user's."""
    with warnings.catch_warnings(action="ignore", category=VacuousCheckWarning):
        check(trial, probed)


def _keep(
    failure: CheckFailure,
    trial: OperatorCall,
    check: Check,
    backward: bool,
    seed: int,
    keywords: dict[str, Any],
) -> None:
    summaries = [failure.summary]

    def fails(smaller: OperatorCall) -> bool:
        try:
            _quietly(check, smaller, probed=keywords["probed"])
        except CheckFailure as found:
            # A crash or a wrong shape in place of wrong values would be another fault.
            if (found.mismatch is None) == (failure.mismatch is None):
                summaries.append(found.summary)
                return True
        except Exception:  # cropping made a call that is refused
            pass
        return False

    small = trial if keywords.get("grad_out") is not None else shrink(trial, fails)
    if small is not trial:
        failure.add_note(f"Shrunk to {describe_shapes(small)}: {summaries[-1]}")
    if (tolerance := keywords.get("tolerance")) is not None:
        keywords["tolerance"] = dataclasses.asdict(tolerance)
    if isinstance(small, shapes.Resized):
        keywords["resized"] = {"same_sign": small.same_sign}
    op, kernel = trial.op, trial.kernel(backward=backward)
    saved = SavedCase(
        small.inputs, seed, backward, summaries[-1], keywords, op.name, trial.variant.name,
        dict(trial.attrs),
    )  # fmt: skip
    registered = [op.given_reference, None if kernel.planned else kernel.function]
    keeping.keep_operator_case(failure, saved, list(filter(None, registered)))
