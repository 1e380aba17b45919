"""The checks that a solution goes through, in order, and what each fault means for the verdict."""

import contextlib
import dataclasses
import os
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from optest import engine
from optest.explain.diagnosis import describe
from optest.explain.shrinking import shrunk_with
from optest.model.case import Case, Depth, Search
from optest.model.trees import as_tuple
from optest.model.verdict import CheckFailure, Fault, KernelRaised, Status, Verdict
from optest.probes import PROBES
from optest.running.isolation import ChildRunner
from optest_kernels.core.errors import UnsupportedError

from .pairing import Pairing, paired
from .problem import Problem
from .record import CannotJudge, Grade, Options, Reason, reason
from .sizes import Reducer
from .solution import Request, Solution, inventory
from .sources import Changes, Source, integers_in

# Multiply-adds in one call. The emulator takes seconds for the first, so only two calls are made
# there. The probes make hundreds, of the second.
MAIN_WORK, PROBE_WORK = 24_000_000, 200_000
# If the sizes go no lower than this, the solution is unjudged. The emulator could not do so much,
# but a solution for a whole network mostly leaves the products to torch.
MOST_WORK = 50 * MAIN_WORK
# These keep the shapes, dense layouts and ordinary magnitudes, so their faults make it wrong.
DECISIVE = frozenset(
    {"repeat", "changed", "retained", "redrawn", "mantissa"}
    | {"negative", "positive", "ties", "halves", "dip", "sorted", "collisions"}
)
_KINDS = {
    **dict.fromkeys(("repeat", "changed", "retained"), "state"),
    **dict.fromkeys(("redrawn", "mantissa"), "precision"),
    **dict.fromkeys(("strided", "unaligned"), "layout"),
    **dict.fromkeys(("nan", "infinity"), "nonfinite"),
    "shapes": "shapes",
}
_NOT_ON_A_DEVICE = frozenset({"read_only"})
_BYTES_PER_ELEMENT = 200  # that the float64 reference and its bounds need on the host, generously
_AMPLIFIED = 1024  # takes inputs past the bounds of a kernel that only clamps


class _Child(ChildRunner):
    """The solution's process. `request` says which model the next calls are for."""

    request: Request

    def __init__(self, solution: Solution, options: Options, emulated: bool) -> None:
        case = Case(solution, None, (), device="cpu" if emulated else "cuda")
        super().__init__(dataclasses.replace(case, timeout=options.timeout), prefer_fork=True)

    def call(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any], during: str) -> Any:
        return super().call((self.request, *arguments), keywords, during)


class _Bench:
    """The problem and the solution at one set of sizes. Building it may raise a CheckFailure."""

    def __init__(self, source: Source, changes: Changes, child: _Child, options: Options) -> None:
        self.problem, self.child, self._options = Problem(source, changes), child, options
        child.request = Request(changes)
        held, self.has_host_code = child.call((), {}, "building")
        self.pairing: Pairing = paired(inventory(self.problem.model, 0), held)
        self.keeps_dropout = held.dropouts < self.problem.dropouts

    def case(self, *, initial: bool = False, backward: bool = False) -> Case:
        """The problem's own draw; or else inputs of either sign, with other parameters."""
        everything, hidden = self.problem.parameters.keys(), self.pairing.hidden
        draws: list[tuple[bool, Collection[str]]] = [(False, everything)]
        draws[:0] = [] if initial else [(True, hidden), (False, hidden), (True, everything)]
        seed = 2 * self._options.seed + initial
        calls = (
            self.problem.call(seed, signed=signed, kept=kept, backward=backward)
            for signed, kept in draws
        )
        if (call := next(filter(None, calls), None)) is None:
            raise CannotJudge("problem", "the problem's answer is not finite on its own inputs")
        case = call.backward_case(call.differentiable(None)) if backward else call.forward_case()
        wrt = case.gradient.wrt if case.gradient else None
        self.child.request = Request(
            self.problem.changes, call.signature.template, self.pairing.names, wrt
        )
        return dataclasses.replace(case, depth=Depth.GIVEN, device="torch cuda")

    def run(self, case: Case, probes: Collection[str] = ()) -> Verdict:
        if probes:
            skipped = frozenset(PROBES.keys() - probes)
            vary = frozenset({"shapes"}).intersection(probes)
            case = dataclasses.replace(
                case,
                depth=Depth.FULL,
                contract=dataclasses.replace(case.contract, skip_probes=skipped),
                search=Search(vary, budget=self._options.budget),
            )
        try:
            verdict = engine.run(case, self.child)
        except (TypeError, ValueError) as error:
            raise CannotJudge("problem", str(error)) from None
        if verdict.refusal:
            raise verdict.refusal
        return verdict

    def doubt(self, *, initial: bool) -> str | None:
        """Why a difference in the values may be none of the solution's fault."""
        if self.keeps_dropout:
            return "the solution may have a dropout of its own, which cannot be turned off"
        pairing = self.pairing
        unsure = pairing.hidden + (() if initial and pairing.starts_alike else pairing.guessed)
        return f"no parameter of the solution surely is {', '.join(unsure)}" if unsure else None


class Examination:
    """`run` fills in `reasons`, `notes` and `changes`. It stops once the solution is wrong."""

    def __init__(self, problem: Source, solution: Source, options: Options, emulated: bool) -> None:
        self._problem, self._solution = problem, solution
        self._options, self._emulated = options, emulated
        self.reasons: list[Reason] = []
        self.notes: list[str] = []
        self.changes: Changes = {}
        self._pinned: set[int] = set()

    def run(self) -> None:
        try:
            with self._child(self._emulated) as child:
                self._examine(child)
        except CannotJudge as limit:
            self.reasons.append(reason("unjudged", *limit.args))
        except UnsupportedError as limit:
            self.reasons.append(reason("unjudged", "unsupported", str(limit)))
        except Exception as error:  # it must neither read as a fault nor end a run of hours
            self.reasons.append(reason("unjudged", "error", f"the judge failed: {error!r:.300}"))

    def _child(self, emulated: bool) -> _Child:
        solution = Solution(self._problem, self._solution, self._options, emulated)
        return _Child(solution, self._options, emulated)

    @cached_property
    def _reducer(self) -> Reducer:
        return Reducer(self._problem)

    def _bench(self, changes: Changes, child: _Child) -> _Bench:
        return _Bench(self._problem, changes, child, self._options)

    def _examine(self, child: _Child) -> None:
        main = self._main_bench(child)
        if main is None or not (self._emulated or self._passes_at_real_size(child)):
            return
        self._note_how_it_ran(main)
        bench = self._probe_bench(main)
        if count := len(bench.problem.unprobed):
            self.notes.append(f"{count} of the parameters were given other values, but not probed")
        rounds = DECISIVE, PROBES.keys() - DECISIVE - _NOT_ON_A_DEVICE, {"shapes"}
        directions = [False, *[True] * self._options.grad]
        steps = [partial(self._probe, bench, x, back) for x in rounds for back in directions]
        if not self._options.allow_framework:  # after the probes that would name a cache as such
            steps.insert(1, partial(self._require_own_kernel, bench))
        for step in steps:
            step()
            if any(each["verdict"] == "wrong" for each in self.reasons):
                return
        if main.pairing.hidden and not any(x["kind"] == "parameters" for x in self.reasons):
            message = f"{main.doubt(initial=True)}, so other values were not tried"
            self.reasons.append(reason("unjudged", "parameters", message))

    def _main_bench(self, child: _Child) -> _Bench | None:
        """Two calls at the largest sizes that can be afforded. None if they settle the verdict."""
        self.changes, work = self._reducer.reduced(MAIN_WORK)
        if work > MOST_WORK and self._emulated:
            # It is built all the same, since one that does not compile is wrong at any size.
            child.request = Request(self.changes)
            try:
                child.call((), {}, "building")
            except CheckFailure as failure:
                if (broken := _reason_for(failure, "wrong"))["kind"] == "build":
                    self.reasons.append(broken)
                    return None
            raise CannotJudge("sizes", f"the sizes go no lower than {work:.1e} multiply-adds")
        bench, found = self._two_calls(self.changes, child)
        if found and found[0]["kind"] == "hang" and self._emulated:
            smaller, least = self._reducer.reduced(PROBE_WORK)
            if smaller != self.changes and not self._two_calls(smaller, child)[1]:
                raise CannotJudge("time", "it hangs or is too slow to emulate, unless tiny")
            if least > MAIN_WORK:
                raise CannotJudge("time", "it hangs, or the smallest sizes are too slow to emulate")
        elif found and found[0]["kind"] != "build":
            # A solution may be written for the real sizes. If it spells any out, those are kept.
            spelt = integers_in(self._solution, self.changes)
            if pinned := spelt & self._reducer.changed_values(self.changes):
                changes, work = self._reducer.reduced(MAIN_WORK, pinned)
                if work > MOST_WORK:
                    message = f"it fails at reduced sizes, but may be written for {sorted(pinned)}"
                    raise CannotJudge("sizes", f"{message}: {found[0]['message']}")
                bench, again = self._two_calls(changes, child)
                if not again:
                    self.reasons += _as_fragile(found)
                self.changes, self._pinned, found = changes, pinned, again
        self.reasons += found
        return None if found else bench

    def _two_calls(self, changes: Changes, child: _Child) -> tuple[_Bench | None, list[Reason]]:
        try:
            bench = self._bench(changes, child)
        except CheckFailure as failure:
            return None, [_reason_for(failure, "wrong")]
        for initial in True, False:
            if faults := bench.run(bench.case(initial=initial)).faults:
                return bench, [self._explained(faults[0], bench, initial=initial, shrink=True)]
        return bench, []

    def _passes_at_real_size(self, child: _Child) -> bool:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if self._reducer.elements * _BYTES_PER_ELEMENT > memory:
            self.notes.append("The real sizes were not tried: the reference needs more memory")
            return True
        _, found = self._two_calls(self._reducer.without_dropout, child)
        self.notes.append("The real sizes were tried too")
        self.reasons += found
        return not found

    def _probe_bench(self, main: _Bench) -> _Bench:
        """At smaller sizes still, if the solution is right there."""
        changes, _ = self._reducer.reduced(PROBE_WORK, self._pinned)
        if changes == self.changes:
            return main
        bench, found = self._two_calls(changes, main.child)
        if bench and not found:
            self.notes.append(f"The probes ran with {_spelt_out(changes)}")
            return bench
        self.reasons += _as_fragile(found)
        return main

    def _require_own_kernel(self, bench: _Bench) -> None:
        """With every launch skipped the result must change. Only the emulator can skip them."""
        case = bench.case()
        request = bench.child.request
        loud = [
            x.values * x.dtype.type(_AMPLIFIED) if x.format and not x.is_state else x.values
            for x in case.arguments
        ]
        with contextlib.ExitStack() as stack:
            child = bench.child if self._emulated else stack.enter_context(self._child(True))

            def results(arrays: Iterable[Any], *, launches: bool) -> tuple[Any, ...]:
                child.request = dataclasses.replace(request, launches=launches)
                copies = tuple(map(np.array, arrays))
                return as_tuple(child.call(copies, case.scalar_values, "skipped launches"))

            try:
                for arrays in case.inputs, loud:
                    skipped, launched = (results(arrays, launches=x) for x in (False, True))
                    if any(
                        a.tobytes() != b.tobytes() for a, b in zip(skipped, launched, strict=True)
                    ):
                        return
            except CheckFailure:
                return  # it could not do without them
        if bench.has_host_code or not any(x.any() for x in launched):
            message = "it has only host code, or its answer is all zeros, so the judge cannot tell"
            self.reasons.append(
                reason("unjudged", "no_kernel", f"{message} if a kernel computes it")
            )
        else:
            message = "no kernel of its own contributes: with every launch skipped, nothing changes"
            self.reasons.append(reason("wrong", "no_kernel", message))

    def _probe(self, bench: _Bench, probes: Collection[str], backward: bool) -> None:
        verdict = bench.run(bench.case(backward=backward), probes)
        refused = list(verdict.probes(Status.REFUSED))
        for fault in verdict.faults:
            if (
                isinstance(fault.failure, KernelRaised)
                and _KINDS.get(fault.probe or "") == "layout"
            ):
                refused.append(str(fault.probe))
            else:
                self.reasons.append(self._explained(fault, bench, shrink=not self.reasons))
        if limited := DECISIVE.intersection(refused):  # only the emulator refuses those
            raise CannotJudge(
                "unsupported", f"the emulator cannot run {', '.join(sorted(limited))}"
            )
        if refused:
            self.notes.append(f"It raised an error on some calls of: {', '.join(refused)}")
        if left_out := verdict.probes(Status.LEFT_OUT):
            message = f"there was no time for the probes {', '.join(left_out)}"
            if probes is DECISIVE or not self.reasons:
                raise CannotJudge("time", message)
            self.notes.append(message.capitalize())

    def _explained(
        self, fault: Fault, bench: _Bench, *, initial: bool = False, shrink: bool
    ) -> Reason:
        is_decisive = fault.probe is None or fault.probe in DECISIVE
        found = _reason_for(fault.failure, "wrong" if is_decisive else "fragile")
        if found["kind"] == "values":
            found["kind"] = _KINDS.get(fault.probe or "", "values" if is_decisive else "extremes")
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
        if shrink and fault.failure.status is Status.FAILED and found["kind"] != "build":
            with contextlib.suppress(UnsupportedError):
                small, triggers = shrunk_with(fault, bench.child)
                found["call"] = small.case.describe_shapes()
                found["message"] = "\n".join([found["message"], *triggers])
        return found

    def _note_how_it_ran(self, bench: _Bench) -> None:
        if bench.problem.dropouts or self._reducer.without_dropout:
            self.notes.append("Dropout was turned off on both sides")
        if not bench.pairing.starts_alike:
            self.notes.append(
                "Its parameters start at other values than the problem's, which KernelBench's own"
                " test would fail. Both were given the same"
            )


def _spelt_out(changes: Changes) -> str:
    return ", ".join(f"{name}={new}" for name, (_, new) in changes.items())


def _reason_for(failure: CheckFailure, verdict: Grade) -> Reason:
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


def _as_fragile(reasons: Iterable[Reason]) -> list[Reason]:
    """Faults at sizes that do not decide the verdict. To raise an error there is to refuse them."""
    faults = (x for x in reasons if x["verdict"] == "wrong" and x["kind"] != "raised")
    return [reason("fragile", "shapes", x["message"], x["probe"], x["call"]) for x in faults]
