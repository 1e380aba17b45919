"""The problem in this process and the solution in a child, side by side at one set of sizes."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any, cast

from optest import engine
from optest.model.case import Case, Depth, Search
from optest.model.verdict import CheckFailure, Verdict
from optest.probes import PROBES
from optest.running.isolation import ChildRunner
from optest_kernels.core.errors import UnsupportedError

from .dry_run import DryRun
from .pairing import Pairing, otherwise_drawn, paired
from .problem import Draw, Problem, inventory
from .record import CannotJudge, Options
from .solution import Request, Solution
from .sources import Changes, Source
from .watching import StepLimit

# Steps of the emulator, which makes some tens of millions in a second.
LONG, MEDIUM, SHORT = StepLimit(400_000_000), StepLimit(50_000_000), StepLimit(10_000_000)


class Child(ChildRunner):
    """The solution's process. `request` says which model the next calls are for."""

    request: Request
    limit = LONG
    configuration = 0

    def __init__(self, solution: Solution, options: Options, emulated: bool) -> None:
        case = Case(solution, None, (), device="cpu" if emulated else "cuda")
        super().__init__(dataclasses.replace(case, timeout=options.timeout), prefer_fork=True)

    @contextlib.contextmanager
    def limited_to(self, limit: StepLimit) -> Iterator[None]:
        self.limit = limit
        try:
            yield
        finally:
            self.limit = LONG

    def ask(self, request: Request) -> Any:
        self.request = request
        return self.call((), {}, "building")

    def dry_run(self, changes: Changes) -> DryRun:
        try:
            return cast(DryRun, self.ask(Request(changes, "dry run")))
        except (CheckFailure, UnsupportedError):  # its C++ read memory that is not there
            return DryRun()

    def call(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any], during: str) -> Any:
        request = dataclasses.replace(self.request, configuration=self.configuration)
        return super().call((request, self.limit, *arguments), keywords, during)


class Bench:
    """Building one may raise a CheckFailure."""

    def __init__(self, source: Source, changes: Changes, child: Child, options: Options) -> None:
        self.problem, self.child, self._options = Problem(source, changes), child, options
        held = child.ask(Request(changes, "inventory"))
        self.pairing: Pairing = paired(inventory(self.problem.model, 0), held)
        self.keeps_dropout = held.dropouts < self.problem.dropouts

    def case(self, *, initial: bool = False, backward: bool = False) -> Case:
        """The problem's own draw; or else inputs of either sign, with other parameters."""
        hidden = self.pairing.hidden
        draws = [Draw(signed, hidden, keeps) for signed in (True, False) for keeps in (False, True)]
        draws = [Draw(False, self.problem.parameters.keys())] if initial else draws
        seed = 2 * self._options.seed + initial
        calls = (self.problem.call(seed, draw=draw, backward=backward) for draw in draws)
        if (call := next(filter(None, calls), None)) is None:
            where = "on its own inputs" if initial else "once its parameters are moved"
            raise CannotJudge("problem", f"the problem has no finite answer {where}")
        case = call.backward_case(call.differentiable(None)) if backward else call.forward_case()
        wrt = case.gradient.wrt if case.gradient else None
        self.child.request = Request(
            self.problem.changes,
            "answer",
            call.signature.template,
            self.pairing.pairs,
            wrt,
            self.problem.packing(backward=backward),
        )
        return dataclasses.replace(case, depth=Depth.GIVEN, device="torch cuda")

    def otherwise_drawn(self) -> list[str]:
        """The problem's parameters that start from another distribution in the solution."""
        if self.pairing.starts_alike and not self.pairing.hidden:
            return []
        theirs = self.child.ask(Request(self.problem.changes, "draws"))
        return otherwise_drawn(self.pairing, self.problem.draws_of_parameters(), theirs)

    def case_as_built(self, own: Collection[str]) -> Case:
        """The problem's own draw, where the solution keeps its values for these parameters."""
        case, request = self.case(initial=True), self.child.request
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
