"""What a fault means for the verdict, and how it is worded."""

import contextlib
from collections.abc import Iterable

from optest.explain.diagnosis import describe
from optest.explain.shrinking import shrunk_with
from optest.model.verdict import CheckFailure, Fault, KernelRaised, Status
from optest_kernels.core.errors import UnsupportedError

from .bench import Bench
from .record import Grade, Reason, reason

# These keep the shapes, dense layouts and ordinary magnitudes, so their faults make it wrong.
DECISIVE = frozenset(
    {"repeat", "changed", "retained", "redrawn", "mantissa"}
    | {"negative", "positive", "ties", "halves", "dip", "sorted", "collisions"}
)
KINDS = {
    **dict.fromkeys(("repeat", "changed", "retained"), "state"),
    **dict.fromkeys(("redrawn", "mantissa"), "precision"),
    **dict.fromkeys(("strided", "unaligned"), "layout"),
    **dict.fromkeys(("nan", "infinity"), "nonfinite"),
    "shapes": "shapes",
}


def explained(fault: Fault, bench: Bench, *, initial: bool = False, shrink: bool) -> Reason:
    is_decisive = fault.probe is None or fault.probe in DECISIVE
    found = reason_for(fault.failure, "wrong" if is_decisive else "fragile")
    if found["kind"] == "values":
        found["kind"] = KINDS.get(fault.probe or "", "values" if is_decisive else "extremes")
    if fault.probe is None:
        own = "the problem's own inputs", "inputs of either sign, with other parameters"
        situation = own[not initial]
    else:
        situation = f"probe {fault.probe!r}: {fault.situation}"
    headline, *details = found["message"].splitlines()
    found["message"] = "\n".join([f"{headline} ({situation})", *details])
    found["probe"], found["call"] = fault.probe, fault.case.describe_shapes()
    if fault.failure.mismatch and is_decisive and (doubt := bench.doubt(initial=initial)):
        message = f"{doubt}, and {found['message']}"
        return reason("unjudged", "parameters", message, fault.probe, found["call"])
    shrink &= not bench.problem.unprobed  # each attempt on a network takes too long
    if shrink and fault.failure.status is Status.FAILED and found["kind"] != "build":
        with contextlib.suppress(UnsupportedError):
            small, triggers = shrunk_with(fault, bench.child)
            found["call"] = small.case.describe_shapes()
            found["message"] = "\n".join([found["message"], *triggers])
    return found


def reason_for(failure: CheckFailure, verdict: Grade) -> Reason:
    kind = "raised" if isinstance(failure, KernelRaised) else "values"
    kind = {Status.CRASHED: "crash", Status.HUNG: "hang"}.get(failure.status, kind)
    # The engine's advice on contracts, and the child's traceback, are for the author of a test.
    details = str(failure).partition("\n  In the child process:")[0].splitlines()
    lines = [line.strip() for line in details if not line.startswith("  If ")]
    if failure.mismatch:
        shown = ("Where", "Pattern", "Likely cause")
        described = (line.partition("; if that is meant")[0] for line in describe(failure.mismatch))
        lines += [line for line in described if line.startswith(shown)]
    return reason(verdict, getattr(failure, "kind", kind), "\n".join(lines))


def as_fragile(reasons: Iterable[Reason]) -> list[Reason]:
    """Faults at sizes that do not decide the verdict. To raise an error there is to refuse them."""
    faults = (x for x in reasons if x["verdict"] == "wrong" and x["kind"] != "raised")
    return [reason("fragile", "shapes", x["message"], x["probe"], x["call"]) for x in faults]
