"""The problem in this process and the solution in a child, side by side at one set of sizes."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from optest import engine
from optest.model.case import Case, Depth, Search
from optest.model.verdict import Verdict
from optest.probes import PROBES
from optest.running.isolation import ChildRunner

from .pairing import Pairing, paired
from .problem import Problem
from .record import CannotJudge, Options
from .solution import Effort, Request, Solution, inventory
from .sources import Changes, Source

# Steps of the emulator, which makes some tens of millions in a second.
LONG, MEDIUM, SHORT = Effort(400_000_000), Effort(50_000_000), Effort(10_000_000)


class Child(ChildRunner):
    """The solution's process. `request` says which model the next calls are for."""

    request: Request
    effort = LONG

    def __init__(self, solution: Solution, options: Options, emulated: bool) -> None:
        case = Case(solution, None, (), device="cpu" if emulated else "cuda")
        super().__init__(dataclasses.replace(case, timeout=options.timeout), prefer_fork=True)

    @contextlib.contextmanager
    def limited_to(self, effort: Effort) -> Iterator[None]:
        self.effort = effort
        try:
            yield
        finally:
            self.effort = LONG

    def call(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any], during: str) -> Any:
        return super().call((self.request, self.effort, *arguments), keywords, during)


class Bench:
    """Building one may raise a CheckFailure."""

    def __init__(self, source: Source, changes: Changes, child: Child, options: Options) -> None:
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
            self.problem.changes,
            call.signature.template,
            self.pairing.pairs,
            wrt,
            self.problem.packing(backward=backward),
        )
        return dataclasses.replace(case, depth=Depth.GIVEN, device="torch cuda")

    def case_as_built(self) -> Case:
        """The problem's own draw, where the solution keeps the parameters that start otherwise."""
        case, request = self.case(initial=True), self.child.request
        own = self.pairing.otherwise_drawn
        shared = {name: pair for name, pair in request.pairs.items() if name not in own}
        self.child.request = dataclasses.replace(request, pairs=shared)
        return case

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
