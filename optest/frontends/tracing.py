"""Records the operator calls of any code, and judges each on the data it really saw."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from optest.model.case import Depth
from optest.model.trees import as_tuple
from optest_kernels.core import dispatch, registry
from optest_kernels.core.dtypes import Array, is_floating
from optest_kernels.core.kernel import Packed, Variant

from .operators.call import OperatorCall
from .operators.checking import gradients_case
from .operators.origin import concluded

DEFAULT_MEMORY_LIMIT = 4 * 2**30  # bytes; ResNet-50 in float32 takes under 0.1 GiB an image
_FLOAT16_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class TracedCall:
    """One operator call, with copies of what went in and what came out."""

    index: int
    op: str
    variant: Variant
    attrs: Mapping[str, Any]
    inputs: tuple[Array | None, ...] = dataclasses.field(repr=False)
    grad_out: tuple[Array, ...] | None = dataclasses.field(repr=False)  # None for a forward call
    outputs: tuple[Array, ...] = dataclasses.field(repr=False)

    def __str__(self) -> str:
        name = self.op + "_grad" * (self.grad_out is not None)
        return f"layer {self.index}: {name} on {self.variant}, giving {self.outputs[0].shape}"


@dataclass(frozen=True)
class LayerResult:
    call: TracedCall
    share: float | None  # of the derived bound; None if the operator has no reference
    float16_range: float  # the largest output over float16's largest value; past 1 it overflows

    def __str__(self) -> str:
        bound = "no reference" if self.share is None else f"{self.share:.0%} of the bound"
        return f"{self.call}: {bound}, {self.float16_range:.2%} of the float16 range"


class TraceReport(tuple[LayerResult, ...]):
    """A result per layer; printing it gives a line for each."""

    def __str__(self) -> str:
        return "\n".join(map(str, self))


class Trace(Sequence[TracedCall]):
    """The calls made inside `with optest.trace()`, in order."""

    def __init__(self, memory_limit: int) -> None:
        self._calls: list[TracedCall] = []
        self._copies: dict[int, Array] = {}  # the latest copy of each array, by its identity
        self._memory_limit, self._memory_used = memory_limit, 0

    @overload
    def __getitem__(self, index: int) -> TracedCall: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[TracedCall]: ...
    def __getitem__(self, index: int | slice) -> TracedCall | Sequence[TracedCall]:
        return self._calls[index]

    def __len__(self) -> int:
        return len(self._calls)

    def check(self, *, seed: int = 0) -> TraceReport:
        """Judge every call against its reference. The failure names the first wrong layer."""
        if not self._calls:
            raise ValueError("the trace holds no operator call, so there is nothing to check")
        layers: list[LayerResult] = []
        with dispatch.observed_by(None):  # gradient checks call kernels again
            for call in self._calls:
                try:
                    share = _judge(call, seed)
                except AssertionError as failure:
                    before = f"The {len(layers)} before it passed."
                    raise AssertionError(f"first wrong {call}. {before}\n{failure}") from failure
                layers.append(LayerResult(call, share, _peak(call.outputs) / _FLOAT16_MAX))
        return TraceReport(layers)

    def _observe(self, started: dispatch.Invocation) -> Callable[..., None]:
        inputs = tuple(map(self._copy, started.inputs))
        seeds = None if started.grad_out is None else tuple(map(self._copy, started.grad_out))
        name, attrs = started.call.op.name, dict(started.call.attrs)

        def finish(variant: Variant, results: tuple[Array, ...]) -> None:
            outputs = tuple(map(self._copy, results))
            self._calls.append(TracedCall(len(self), name, variant, attrs, inputs, seeds, outputs))

        return finish

    def _copy(self, operand: Array | None) -> Array | None:
        """Buffers are reused, so keep copies; one layer's output serves as the next one's input."""
        if operand is None:
            return None
        array = operand.array if isinstance(operand, Packed) else operand
        home = registry.place_of(array)
        host = home.to_host(array) if home else np.asarray(array)
        if isinstance(operand, Packed) and home is None:
            return host  # frozen
        earlier = self._copies.get(id(operand))
        if earlier is not None and _identical(earlier, host):
            return earlier
        self._memory_used += host.nbytes
        if self._memory_used > self._memory_limit:
            raise MemoryError(
                f"the trace passed its memory limit of {self._memory_limit:,} bytes at layer"
                f" {len(self)}; trace a smaller batch, or raise memory_limit"
            )
        self._copies[id(operand)] = host.copy()
        return self._copies[id(operand)]


@contextmanager
def trace(*, memory_limit: int = DEFAULT_MEMORY_LIMIT) -> Iterator[Trace]:
    """Record this thread's calls of optest_kernels, keeping at most `memory_limit` bytes."""
    calls = Trace(memory_limit)
    outer = dispatch.observer.get()

    def observe(started: dispatch.Invocation) -> Callable[..., None]:
        finishers = [watch(started) for watch in (calls._observe, outer) if watch]

        def finish(variant: Variant, results: tuple[Array, ...]) -> None:
            for finisher in finishers:
                finisher(variant, results)

        return finish

    with dispatch.observed_by(observe):
        yield calls


def _judge(traced: TracedCall, seed: int) -> float | None:
    op = registry.op(traced.op).with_input_count(len(traced.inputs))
    call = OperatorCall(op, traced.variant, traced.inputs, traced.attrs)
    if call.op.reference is None:
        return None
    backward = traced.grad_out is not None
    case = gradients_case(call, grad_out=traced.grad_out) if backward else call.plain_case()
    seen = (*(traced.grad_out or ()), *call.arrays)

    def kernel(*arguments: Any, **scalars: Any) -> Any:
        """What was recorded, unless the checker masks grad_out, or shrinks a failing call."""
        arrays = [x for argument in arguments for x in as_tuple(argument)]
        same = all(map(_identical, arrays, seen))
        return traced.outputs if same else case.kernel_function(*arguments, **scalars)

    recorded = dataclasses.replace(case, kernel_function=kernel, depth=Depth.GIVEN, seed=seed)
    return concluded(call, recorded, {"grad_out": traced.grad_out} if backward else {}).share


def _identical(first: Array, second: Array) -> bool:
    alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    return alike and first.tobytes() == second.tobytes()


def _peak(outputs: Sequence[Array]) -> float:
    floats = [np.abs(y.astype(np.float64)) for y in outputs if is_floating(y.dtype)]
    return max((float(np.fmax.reduce(y, axis=None, initial=0)) for y in floats), default=0.0)
