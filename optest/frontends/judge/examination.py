"""The checks that a solution goes through, in order."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np

from optest.model.trees import as_tuple
from optest.model.verdict import CheckFailure, KernelRaised, Status
from optest.probes import PROBES
from optest_kernels.core.errors import UnsupportedError

from .bench import LONG, MEDIUM, SHORT, Bench, Child
from .dry_run import DryRun
from .reasons import DECISIVE, KINDS, as_fragile, explained, reason_for
from .record import CannotJudge, Options, Reason, reason
from .sizes import Reducer
from .solution import Request, Solution
from .sources import Changes, Source, integers_in

# Multiply-adds in one call. The emulator takes seconds for the first, so only two calls are made
# there. The probes make hundreds, of the second.
MAIN_WORK, PROBE_WORK = 24_000_000, 200_000
ONE_SIZE_WORK = 2_000_000  # for a call in which one size is real, and the others make room for it
LEAST_WORK = PROBE_WORK // 8  # for a kernel that is slow even then
# If the sizes go no lower than this, the solution is unjudged. The emulator could not do so much,
# but a solution for a whole network mostly leaves the products to torch.
MOST_WORK = 12 * MAIN_WORK
_NOT_ON_A_DEVICE = frozenset({"read_only"})
_BYTES_PER_ELEMENT = 200  # that the float64 reference and its bounds need on the host, generously
_AMPLIFIED = 1024  # takes inputs past the bounds of a kernel that only clamps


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

    def _child(self, emulated: bool) -> Child:
        solution = Solution(self._problem, self._solution, self._options, emulated)
        return Child(solution, self._options, emulated)

    @cached_property
    def _reducer(self) -> Reducer:
        return Reducer(self._problem)

    def _bench(self, changes: Changes, child: Child) -> Bench:
        return Bench(self._problem, changes, child, self._options)

    def _examine(self, child: Child) -> None:
        main = self._main_bench(child)
        if main is None:
            return
        # Asked at once, since a child that dies in a dry run forgets them.
        configurations = child.ask(Request(self.changes, "configurations"))
        self._note_how_it_ran(main)
        self._require_like_initialisation(main)
        (self._launch_at_real_sizes if self._emulated else self._run_at_real_sizes)(child)
        if not self._is_wrong():
            self._try_other_configurations(configurations, child)
        if self._is_wrong():
            return
        bench = self._probe_bench(main)
        if count := len(bench.problem.unprobed):
            self.notes.append(f"{count} of the parameters were given other values, but not probed")
        rounds = DECISIVE, PROBES.keys() - DECISIVE - _NOT_ON_A_DEVICE, {"shapes"}
        directions = [False, *[True] * self._options.grad]
        steps = [partial(self._probe, bench, x, back) for x in rounds for back in directions]
        if self._emulated and not bench.problem.unprobed:
            steps.insert(1, partial(self._try_each_real_size, child))
        if not self._options.allow_framework:  # after the probes that would name a cache as such
            steps.insert(1, partial(self._require_own_kernel, bench))
        for step in steps:
            step()
            if self._is_wrong():
                return
        if main.pairing.hidden and not any(x["kind"] == "parameters" for x in self.reasons):
            message = f"{main.doubt(initial=True)}, so other values were not tried"
            self.reasons.append(reason("unjudged", "parameters", message))

    def _is_wrong(self) -> bool:
        return any(each["verdict"] == "wrong" for each in self.reasons)

    def _main_bench(self, child: Child) -> Bench | None:
        """Two calls at the largest sizes that can be afforded. None if they settle the verdict."""
        self.changes, work = self._reducer.reduced(MAIN_WORK)
        if work > MOST_WORK and self._emulated:
            # It is built all the same, since one that does not compile is wrong at any size.
            try:
                child.ask(Request(self.changes, "inventory"))
            except CheckFailure as failure:
                if (broken := reason_for(failure, "wrong"))["kind"] == "build":
                    self.reasons.append(broken)
                    return None
            raise CannotJudge("sizes", f"the sizes go no lower than {work:.1e} multiply-adds")
        bench, found = self._calls(self.changes, child)
        if self._emulated and _hangs(found):
            bench, found = self._calls_on_less(found, child)
        if found and found[0]["kind"] not in ("build", "hang"):
            bench, found = self._allowing_for_the_real_sizes(bench, found, child)
        self.reasons += found
        if found and bench and not self._is_wrong():
            self._require_like_initialisation(bench)
        return None if found else bench

    def _allowing_for_the_real_sizes(
        self, bench: Bench | None, found: list[Reason], child: Child, needed: Collection[int] = ()
    ) -> tuple[Bench | None, list[Reason]]:
        """A solution may be written for the real sizes, so any that it spells out are kept, as
        are the `needed` ones."""
        real = self._real_dry_run(child) if found[0]["kind"] == "raised" else DryRun()
        spelt = {*integers_in(self._solution, self.changes), *needed}
        if not real.refusal and (pinned := spelt & self._reducer.changed_values(self.changes)):
            changes, work = self._reducer.reduced(MAIN_WORK, pinned)
            bench, again = self._calls(changes, child) if work <= MOST_WORK else (None, [])
            if work > MOST_WORK or (self._emulated and _hangs(again)):
                message = f"it fails at reduced sizes, but may be written for {sorted(pinned)}"
                raise CannotJudge("sizes", f"{message}: {found[0]['message']}")
            if not again:
                self.reasons += as_fragile(found)
            self.changes, self._pinned, found = changes, pinned, again
        if found and real.finished and child.dry_run(self.changes).raised:
            message = f"it takes the real sizes, but not the reduced ones: {found[0]['message']}"
            raise CannotJudge("sizes", message)
        return bench, found

    def _calls_on_less(self, hang: list[Reason], child: Child) -> tuple[Bench | None, list[Reason]]:
        """A kernel that repeats work in every thread seems to hang, but ends at smaller sizes."""
        for budget in ONE_SIZE_WORK, LEAST_WORK:
            changes, work = self._reducer.reduced(budget)
            if changes != self.changes:
                self.changes = changes
                bench, found = self._calls(changes, child)
                if not _hangs(found):
                    message = "at larger sizes it hangs, or is too slow to emulate"
                    self.reasons.append(reason("unjudged", "time", message))
                    return bench, found
        if work > PROBE_WORK:
            raise CannotJudge("time", "it hangs, or the smallest sizes are too slow to emulate")
        return None, hang

    def _calls(
        self, changes: Changes, child: Child, draws: Iterable[bool] = (True, False)
    ) -> tuple[Bench | None, list[Reason]]:
        """A call for each draw, until one fails. True asks for the problem's own inputs."""
        try:
            bench = self._bench(changes, child)
        except CheckFailure as failure:
            return None, [reason_for(failure, "wrong")]
        for initial in draws:
            if faults := bench.run(bench.case(initial=initial)).faults:
                return bench, [explained(faults[0], bench, initial=initial, shrink=True)]
        return bench, []

    def _require_like_initialisation(self, bench: Bench) -> None:
        """Another order of the same draws is no fault. Another distribution is another model."""
        names = bench.otherwise_drawn()
        if not (names or bench.pairing.starts_alike):
            self.notes.append(
                "Its parameters start at other values than the problem's, which KernelBench's own"
                " test would fail. Both were given the same"
            )
        if names and (faults := bench.run(bench.case_as_built(names)).faults):
            found = reason_for(faults[0].failure, "wrong")
            message = f"as built, it draws {', '.join(names)} from another distribution, so its"
            message += f" answers differ under any seed\n{found['message']}"
            call = faults[0].case.describe_shapes()
            self.reasons.append(reason("wrong", "initialisation", message, None, call))

    def _launch_at_real_sizes(self, child: Child) -> None:
        """Too large a grid or block shows without running a kernel, and so at no cost."""
        real = self._real_dry_run(child)
        if real.finished and (real.launches or self._options.allow_framework):
            return
        reduced = child.dry_run(self.changes)
        # A refusal at the reduced sizes too, where the call has run, is for want of values.
        if real.refusal and not reduced.refusal:
            message = f"at the problem's real sizes, {real.refusal}"
            self.reasons.append(reason("wrong", "launch", message))
        elif real.finished and reduced.launches:
            message = "at the problem's real sizes, it launches no kernel of its own"
            self.reasons.append(reason("wrong", "no_kernel", message))

    def _real_dry_run(self, child: Child) -> DryRun:
        return child.dry_run(self._reducer.without_dropout) if self._emulated else DryRun()

    def _try_each_real_size(self, child: Child) -> None:
        """A kernel may hold a whole axis in one block, which reduced sizes would let it do."""
        for size in sorted(self._reducer.changed_values(self.changes), reverse=True):
            reached = None
            with contextlib.suppress(CannotJudge):
                reached = self._try_longest(size, child)
            if self._is_wrong():
                return
            if reached != size:
                self.notes.append(
                    f"The size {size} was tried only up to {reached or 'its reduced value'}"
                )

    def _try_longest(self, size: int, child: Child) -> int | None:
        """One call with this size as near to its real value as can be emulated. Returns that."""
        real, _ = self._reducer.reduced(ONE_SIZE_WORK, {size, *self._pinned})
        for length, changes in self._reducer.descending(size, real, self.changes, MAIN_WORK):
            with child.limited_to(MEDIUM):
                _, found = self._calls(changes, child, [False])
            if _hangs(found):
                continue
            if found and found[0]["verdict"] == "wrong":
                # The others may have become too small for it, which is no fault of this size.
                control = self._reducer.with_values_from(changes, self.changes, size)
                if control is None or self._calls(control, child, [False])[1]:
                    found = as_fragile(found)
                else:
                    state = "real" if length == size else f"only reduced to {length}"
                    found[0]["message"] += f"\nThe size {size} was {state}: {_spelt_out(changes)}"
                self.reasons += found
            return length
        return None

    def _try_other_configurations(self, configurations: list[str], child: Child) -> None:
        """A GPU takes whichever configuration of an autotuned kernel is quickest that day."""
        changes, pinned = self.changes, self._pinned
        for child.configuration in range(1, len(configurations)):
            text = configurations[child.configuration]
            try:
                found = self._faults_with(text, child)
            except CannotJudge as limit:
                found = [reason("unjudged", *limit.args)]
            if found:
                found[0]["message"] += f"\nThis was with the autotuning configuration {text}"
                self.reasons += found
                break
        child.configuration, self.changes, self._pinned = 0, changes, pinned

    def _faults_with(self, configuration: str, child: Child) -> list[Reason]:
        bench, found = self._calls(self.changes, child, [False])
        if _hangs(found):
            raise CannotJudge("time", "it hangs, or is too slow to emulate")
        if found and found[0]["kind"] != "build":
            # Its blocks may divide the real sizes, and be larger than the reduced ones.
            blocks = {int(n) for n in re.findall(r": ([1-9]\d*)", configuration)}
            needed = self._reducer.no_longer_multiples(self.changes, blocks)
            _, found = self._allowing_for_the_real_sizes(bench, found, child, needed)
        return found

    def _run_at_real_sizes(self, child: Child) -> None:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if self._reducer.elements * _BYTES_PER_ELEMENT > memory:
            self.notes.append("The real sizes were not tried: the reference needs more memory")
            return
        _, found = self._calls(self._reducer.without_dropout, child)
        self.notes.append("The real sizes were tried too")
        self.reasons += found

    def _probe_bench(self, main: Bench) -> Bench:
        """At smaller sizes still, if the solution is right there."""
        for budget, limit in (PROBE_WORK, SHORT), (LEAST_WORK, LONG):
            changes, _ = self._reducer.reduced(budget, self._pinned)
            if changes == self.changes:
                return main
            with main.child.limited_to(limit):
                bench, found = self._calls(changes, main.child)
            if not _hangs(found):
                break
        if bench and not found:
            self.notes.append(f"The probes ran with {_spelt_out(changes)}")
            return bench
        self.reasons += as_fragile(found)
        return main

    def _require_own_kernel(self, bench: Bench) -> None:
        """With every launch skipped the result must change. A GPU can skip only CuPy's."""
        case = bench.case()
        request = bench.child.request
        loud = [
            x.values * x.dtype.type(_AMPLIFIED) if x.format and not x.is_state else x.values
            for x in case.arguments
        ]
        with contextlib.ExitStack() as stack:
            can_skip = self._emulated or "cupy" in self._solution.text
            child = bench.child if can_skip else stack.enter_context(self._child(True))

            def results(arrays: Iterable[Any], *, launches: bool) -> list[bytes] | None:
                child.request = dataclasses.replace(request, launches=launches)
                copies = tuple(map(np.array, arrays))
                try:
                    returned = child.call(copies, case.scalar_values, "skipped launches")
                except CheckFailure:
                    return None
                return [x.tobytes() for x in as_tuple(returned)]

            answers: list[bytes] = []
            for arrays in case.inputs, loud:
                skipped, launched = (results(arrays, launches=x) for x in (False, True))
                if launched and launched != skipped:
                    return
                answers += launched or ()
        if not any(map(any, answers)):
            message = "its answer is all zeros, so the judge cannot tell if a kernel computes it"
            self.reasons.append(reason("unjudged", "no_kernel", message))
        elif self._real_dry_run(child).launches and not child.dry_run(request.changes).launches:
            message = "it launches its kernels only at larger sizes than those of the probes"
            self.reasons.append(reason("unjudged", "sizes", message))
        else:
            message = "no kernel of its own contributes: with every launch skipped, nothing changes"
            self.reasons.append(reason("wrong", "no_kernel", message))

    def _probe(self, bench: Bench, probes: Collection[str], backward: bool) -> None:
        # A tiled kernel spends a whole block on each step along a thin input.
        limit = SHORT._replace(refuses_more=True) if "shapes" in probes else LONG
        with bench.child.limited_to(limit):
            verdict = bench.run(bench.case(backward=backward), probes)
        self.notes += verdict.notes
        refused = list(verdict.probes(Status.REFUSED))
        for fault in verdict.faults:
            if isinstance(fault.failure, KernelRaised) and KINDS.get(fault.probe or "") == "layout":
                refused.append(str(fault.probe))
            else:
                self.reasons.append(explained(fault, bench, shrink=not self.reasons))
        if limited := DECISIVE.intersection(refused):  # only the emulator refuses those
            raise CannotJudge(
                "unsupported", f"the emulator cannot run {', '.join(sorted(limited))}"
            )
        if refused:
            self.notes.append(
                f"Some calls raised an error or were too long, in: {', '.join(refused)}"
            )
        if left_out := verdict.probes(Status.LEFT_OUT):
            message = f"there was no time for the probes {', '.join(left_out)}"
            if probes is DECISIVE or not self.reasons:
                raise CannotJudge("time", message)
            self.notes.append(message.capitalize())

    def _note_how_it_ran(self, bench: Bench) -> None:
        if bench.problem.dropouts or self._reducer.without_dropout:
            self.notes.append("Dropout was turned off on both sides")


def _hangs(found: list[Reason]) -> bool:
    return bool(found) and found[0]["kind"] == "hang"


def _spelt_out(changes: Changes) -> str:
    return ", ".join(f"{name}={new}" for name, (_, new) in changes.items())
