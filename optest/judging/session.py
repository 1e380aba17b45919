"""What the forward and the backward check share, and what a probe may ask of either."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from optest.model.case import Case
from optest.model.rounding import NDArray, format_of, value_range
from optest.model.verdict import CheckFailure
from optest.running.buffers import Buffer, Layout
from optest_kernels.core.dtypes import ALL_DTYPES, FLOAT16, DType, is_floating
from optest_kernels.core.errors import UnsupportedError

from .mantissa import MantissaTally
from .operands import Operand
from .oracle import Arrays, Oracle, as_tuple, is_wide
from .wording import index_of

HEADROOM = 0.95  # of a dtype's range: an answer nearer the edge may overflow by rounding alone
LARGEST_ANSWER = 2.0**256  # the model squares float64 answers


class Experiment(Protocol):
    """The kernel's arguments, and whatever the check needs in order to judge a call on them."""

    @property
    def arrays(self) -> Arrays: ...


AnyExperiment = TypeVar("AnyExperiment", bound=Experiment)


class KernelRaised(CheckFailure):
    """The kernel raised on a probe. The exception is this one's cause."""


class Session(ABC, Generic[AnyExperiment]):
    """One check of one kernel."""

    backward: bool
    given: AnyExperiment
    baseline: Arrays  # the kernel's results on the given inputs
    operands: tuple[Operand, ...]
    converts = False  # the reference is a cast, and so has one right answer

    def __init__(self, case: Case, seed: int) -> None:
        self.case, self.contract, self.seed = case, case.contract, seed
        self.oracle = Oracle(case)
        self.mantissas = MantissaTally()
        self.calls = 0
        self.poison = 0  # which of the two fills `out`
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
        """Give each probe a stream of its own, so that skipping one changes no other."""
        self.rng = np.random.default_rng([self.seed % 2**64, zlib.crc32(purpose.encode())])

    def input_operands(self, first: int) -> list[Operand]:
        case, contract = self.case, self.contract
        has_floats = any(is_floating(x.dtype) for x in case.inputs)
        operands = []
        for i, x in enumerate(case.inputs):
            # One range for all means the data, not the indices or labels beside them.
            applies = is_floating(x.dtype) or not has_floats or contract.domains is not None
            domain = contract.domain_of(i) if applies else None
            name, layout = case.input_name(i), case.layouts[i]
            operands.append(
                Operand(first + i, name, x, contract, domain, self.backward, layout=layout)
            )
        return operands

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
            Buffer.holding(x, (layouts or {}).get(operand.position, operand.layout))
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
        """Call the kernel, and see that it leaves its arguments alone."""
        self.arguments = arrays
        try:
            returned = self.case.kernel(*arguments, **out)
        except UnsupportedError:
            raise
        except Exception as error:
            if self.probe is None:
                raise
            raise KernelRaised(f"the kernel raised {error!r}") from error
        self.calls += 1
        for operand, buffer in zip(self.operands, buffers, strict=True):
            if buffer.changed():
                raise CheckFailure(_mutation(operand.name, buffer))
        return returned

    def fitting(self, answer: NDArray, dtype: DType) -> NDArray:
        """Where the answer is one that the kernel can give."""
        low, high = value_range(dtype)
        if not is_floating(dtype):
            return np.asarray((answer >= low) & (answer <= high))
        if self.contract.compute_dtype == FLOAT16:
            high = format_of(FLOAT16).largest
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


def _mutation(name: str, buffer: Buffer) -> str:
    changed = buffer.changed_elements()
    if not changed.any():
        return f"the kernel wrote out of bounds, beside its {name}"
    first = index_of(int(changed.argmax()), changed.shape)
    return (
        f"the kernel modified its {name}: {np.count_nonzero(changed)} of {changed.size} elements"
        f" changed, the first at index {first}"
    )
