"""What the forward and the backward check share, and what a probe may ask of either."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from optest.model.case import Case
from optest.model.rounding import NDArray, format_of, value_range
from optest.model.trees import as_tuple
from optest.model.verdict import CheckFailure, KernelRaised
from optest.running.buffers import DENSE, Buffer, Layout, layout_with
from optest.running.calling import OnlyTopLevelGradients
from optest.running.runner import Runner
from optest_kernels.core.contract import GRAD_OUT
from optest_kernels.core.dtypes import ALL_DTYPES, MINIFLOATS, DType, is_floating
from optest_kernels.core.errors import UnsupportedError

from .mantissa import MantissaTally
from .operands import Operand
from .oracle import Arrays, Item, Oracle, is_wide
from .wording import index_of

HEADROOM = 0.95  # of a dtype's range: an answer nearer the edge may overflow by rounding alone
OVERFLOW_REACH = 64.0  # times a minifloat's range: how far probes try a declared overflow rule
LARGEST_ANSWER = 2.0**256  # the model squares float64 answers


class Experiment(Protocol):
    """The kernel's arguments, and whatever the check needs in order to judge a call on them."""

    @property
    def arrays(self) -> Arrays: ...


AnyExperiment = TypeVar("AnyExperiment", bound=Experiment)


class OutOfTime(Exception):
    """The check's budget ran out before this call."""


class Session(ABC, Generic[AnyExperiment]):
    """One check of one kernel."""

    backward: bool
    given: AnyExperiment
    baseline: Arrays  # the kernel's results on the given inputs
    operands: tuple[Operand, ...]
    converts = False  # the reference is a cast, and so has one right answer

    def __init__(self, case: Case, runner: Runner) -> None:
        self.case, self.contract, self.runner = case, case.contract, runner
        self.oracle = Oracle(case)
        self.mantissas = MantissaTally()
        self.calls = self.refusals = 0
        self.seconds = 0.0  # that the latest call of the kernel took
        self.deadline = math.inf  # on time.monotonic(); no call starts after it
        self.poison = 0  # which of the two fills `out`
        self.out_layout = DENSE
        self.probe: str | None = None
        self.situation = ""  # what the probe did to the arguments
        self.arguments: Arrays = ()  # of the latest call
        self.reseed("")

    @abstractmethod
    def check_given(self) -> float:
        """Judge the kernel strictly on the given inputs. Returns the share of the bound used."""

    @abstractmethod
    def blind_spots(self) -> Iterator[tuple[str, bool]]:
        """The results that could have been all zeros, and whether the reference is flat there."""

    @abstractmethod
    def expect(self, arrays: Arrays) -> AnyExperiment | None:
        """The experiment of these arguments; None if the answer is undefined or does not fit."""

    @abstractmethod
    def invoke(self, experiment: AnyExperiment, buffers: Sequence[Buffer]) -> Arrays:
        """The very arrays that the kernel produced, their number, shapes and dtypes checked."""

    @abstractmethod
    def judge(self, experiment: AnyExperiment, results: Arrays) -> None:
        """Fail if the results are grossly wrong."""

    @abstractmethod
    def try_special(self, arrays: Arrays, operand: Operand) -> None:
        """Run and judge arguments of which `operand` has had NaNs or infinities planted."""

    @abstractmethod
    def drifts(self, experiment: AnyExperiment, results: Arrays) -> dict[str, tuple[float, float]]:
        """By result: its relative error as a whole, and how much of that may persist."""

    def resolves(self, experiment: AnyExperiment) -> bool:
        """False if the experiment could show only that the results are finite."""
        return True

    def reseed(self, purpose: str) -> None:
        self.rng = self.case.rng_for(purpose)

    def some(self, items: Sequence[Item]) -> Sequence[Item]:
        """All of a probe's tries, or on one of the many varied calls, one of them at random."""
        is_whole = self.case.probed or not items
        return items if is_whole else [items[int(self.rng.integers(len(items)))]]

    @property
    def during(self) -> str:
        return "the given inputs" if self.probe is None else f"probe {self.probe!r}"

    def input_operands(self, first: int) -> list[Operand]:
        operands = []
        for position, each in enumerate(self.case.arguments, first):
            operand = Operand(
                position,
                each.name,
                each.values,
                self.contract,
                each.domain,
                self.backward,
                layout=layout_with(each.probing_steps),
                role=each.role,
                clobbered=each.clobbered,
                is_state=each.is_state,
            )
            operands.append(operand)
        return operands

    def grad_out_operands(self, arrays: Arrays) -> list[Operand]:
        names = [f"grad_out[{k}]" for k in range(len(arrays))] if arrays[1:] else ["grad_out"]
        clobbered = GRAD_OUT in self.contract.clobbers
        return [
            Operand(k, name, x, self.contract, backward=True, is_grad_out=True, clobbered=clobbered)
            for k, (name, x) in enumerate(zip(names, arrays, strict=True))
        ]

    def check_given_strides(self) -> None:
        """Call the kernel on the given inputs with their own strides, where probes use others."""
        inputs = self.operands[len(self.operands) - len(self.case.arguments) :]
        layouts = {
            operand.position: layout_with(each.steps)
            for operand, each in zip(inputs, self.case.arguments, strict=True)
            if each.steps != each.probing_steps
            and not (operand.writable and 0 in (each.steps or ()))
        }
        if layouts:
            self.judge(self.given, self.run(self.given, self.buffers(self.given, layouts)))

    @contextmanager
    def other_poison(self) -> Iterator[None]:
        self.poison = 1
        try:
            yield
        finally:
            self.poison = 0

    def buffers(
        self, experiment: AnyExperiment, layouts: Mapping[int, Layout] | None = None
    ) -> list[Buffer]:
        """The arguments in guarded memory, laid out as the caller's were, or as `layouts` say."""
        return [
            Buffer.holding(
                x, (layouts or {}).get(operand.position, operand.layout), self.runner.allocate
            )
            for operand, x in zip(self.operands, experiment.arrays, strict=True)
        ]

    def run(self, experiment: AnyExperiment, buffers: Sequence[Buffer] | None = None) -> Arrays:
        """Copies of the results, which the kernel's next call cannot touch."""
        buffers = buffers or self.buffers(experiment)
        return tuple(np.array(result, order="C") for result in self.invoke(experiment, buffers))

    def verify(self, experiment: AnyExperiment) -> Arrays:
        results = self.run(experiment)
        self.judge(experiment, results)
        return results

    def call(self, arrays: Arrays, buffers: Sequence[Buffer], *arguments: Any, **out: Any) -> Any:
        """Call the kernel, and see that it writes only where it may."""
        if (start := time.monotonic()) > self.deadline:
            raise OutOfTime
        self.arguments = arrays
        pairs = list(zip(self.operands, buffers, strict=True))
        for operand, buffer in pairs:
            if operand.writable:  # a probe may use the same buffers again
                buffer.restore()
        try:
            returned = call_kernel(
                self.runner, arguments, self.case.scalar_values | out, self.during
            )
        except UnsupportedError:
            self.refusals += 1
            raise
        self.calls, self.seconds = self.calls + 1, time.monotonic() - start
        for operand, buffer in pairs:
            _require_untouched(operand, buffer)
        return returned

    def output_range(self) -> tuple[tuple[DType, ...], tuple[bool, ...]]:
        """By output of the reference: the kernel's dtype, and whether the answer has infinities."""
        grad_out = [operand.given for operand in self.operands if operand.is_grad_out]
        results = grad_out or self.baseline
        infinite = (not grad_out and is_floating(y.dtype) and np.isinf(y).any() for y in results)
        return tuple(y.dtype for y in results), tuple(map(bool, infinite))

    def fitting(self, answer: NDArray, dtype: DType) -> NDArray:
        """Where the answer is one that the kernel can give."""
        low, high = value_range(dtype)
        if not is_floating(dtype):
            return np.asarray((answer >= low) & (answer <= high))
        if dtype in MINIFLOATS:  # data fills the range of these, and overflow has its rules
            reach = OVERFLOW_REACH if self.contract.overflow else 1.0
            return np.asarray((answer >= min(low, reach * low)) & (answer <= reach * high))
        if self.contract.compute_dtype is not None:
            high = min(high, format_of(self.contract.compute_dtype).largest)
        size = np.abs(answer if is_wide(answer) else answer * 1.0)
        return np.asarray(size <= min(HEADROOM * high, LARGEST_ANSWER))


def require_one_per_output(dtypes: tuple[DType, ...], count: int) -> None:
    if len(dtypes) != count:
        raise ValueError(
            f"out_dtype names {len(dtypes)} dtype(s), but the reference returns {count} output(s)"
        )


def as_results(returned: Any, names: Iterable[str]) -> Arrays:
    """What the kernel returned, as arrays. The caller has checked their number."""
    results = tuple(map(np.asarray, as_tuple(returned)))
    for name, result, raw in zip(names, results, as_tuple(returned), strict=True):
        if result.dtype not in ALL_DTYPES:
            found = f"dtype {result.dtype}" if raw is result else type(raw).__name__
            raise CheckFailure(f"{name}: the kernel returned {found}, not a real array")
    return results


def call_kernel(
    runner: Runner, arguments: tuple[Any, ...], keywords: Mapping[str, Any], during: str
) -> Any:
    """Tells the kernel's own exceptions from a refusal, and from the checker's findings."""
    try:
        return runner.call(arguments, keywords, during)
    except (UnsupportedError, CheckFailure, OnlyTopLevelGradients):
        raise
    except (Exception, SystemExit) as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals.get("__name__", "").startswith("optest."):
            trace = trace.tb_next  # how we called the kernel is of no interest
        raise KernelRaised(f"the kernel raised {error!r:.300}") from error.with_traceback(trace)


def _require_untouched(operand: Operand, buffer: Buffer) -> None:
    if not operand.writable and (changed := buffer.changed_elements()).any():
        first = index_of(int(changed.argmax()), changed.shape)
        ways_out = "If it may destroy that array, name it in clobbers="
        raise CheckFailure(
            f"the kernel modified its {operand.name}: {np.count_nonzero(changed)} of"
            f" {changed.size} elements changed, the first at index {first}",
            [
                ways_out
                + "; if it is meant to update it, wrap it in optest.InOut" * (not operand.backward)
            ],
        )
    if any(buffer.strays()):
        raise CheckFailure(f"the kernel wrote out of bounds, beside its {operand.name}")
