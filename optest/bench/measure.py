"""Measures one workload in one dtype on one place."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from optest.frontends.operators import checking
from optest.frontends.operators.call import OperatorCall, Skipped
from optest.model.trees import as_tuple, bare
from optest.threads import thread_count
from optest_kernels import peers
from optest_kernels.core import dispatch, registry
from optest_kernels.core.cases import Workload, draw
from optest_kernels.core.dtypes import Array, DType, is_floating
from optest_kernels.core.kernel import Variant
from optest_kernels.core.op import Op
from optest_kernels.core.place import Place

from .timing import time_each

_COPY = "memory copy"
_THREADED_COPY = 4 * 2**20  # bytes; below this, waking Python threads costs more than it saves
# A peer only has to show that it does the same work: RMS error over RMS value, at the least.
_PEER_AGREEMENT = 1e-3


@dataclass(frozen=True)
class Job:
    op: Op
    workload: Workload
    variants: tuple[Variant, ...]  # of one place and dtype

    @property
    def label(self) -> str:
        return f"{self.op.name}{'_grad' * self.workload.backward} {self.workload.case.name}"


@dataclass(frozen=True)
class Row:
    job: Job
    variant: Variant
    seconds: float
    copy_seconds: float
    peer_seconds: dict[str, float]
    disagreeing: tuple[str, ...]  # peers left out because their result differs from ours

    @property
    def fastest_peer(self) -> str | None:
        return min(self.peer_seconds, key=self.peer_seconds.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        return self.seconds / min(self.peer_seconds.values()) if self.peer_seconds else None


def jobs(op: Op, words: Sequence[str] = ()) -> Iterator[Job]:
    """The work that can run here, narrowed to rows whose names have all the words."""
    for workload in op.workloads:
        backward = workload.backward
        for place in workload.places:
            for dtype in workload.dtypes:
                label = Job(op, workload, ()).label
                variants = tuple(
                    variant
                    for variant in registry.variants(op, backward=backward)
                    if (variant.place, variant.dtype) == (place, dtype)
                    and all(word in f"{label} {variant}" for word in words)
                    and not registry.why_unavailable(op, variant, backward=backward)
                )
                if variants:
                    yield Job(op, workload, variants)


def measure(job: Job) -> list[Row]:
    """Check each variant against the reference, then time those that take the case."""
    workload, rng = job.workload, np.random.default_rng(0)
    place = registry.place(job.variants[0].place)
    given = workload.case.make_inputs(rng, job.variants[0].dtype)
    op_calls = [
        OperatorCall.of(job.op, variant, given, workload.case.attrs) for variant in job.variants
    ]
    op_calls = [op_call for op_call in op_calls if _passes(op_call, workload.backward)]
    if not op_calls:
        return []
    call = op_calls[0].call
    inputs = [None if x is None else place.to_device(x) for x in op_calls[0].inputs]
    seeds: list[Array] = []
    if workload.backward and call.plan:
        specs = [call.plan.outputs[position] for position in job.op.differentiable_outputs]
        seeds = [place.to_device(draw(rng, *spec)) for spec in specs]
    ours = {t.variant.name: _our_call(t, inputs, seeds, workload.reuse_out) for t in op_calls}
    results = next(iter(ours.values()))()
    rivals, disagreeing = _peer_calls(workload, place, [*seeds, *inputs], call.attrs, results)
    moved = sum(x.nbytes for x in (*seeds, *inputs, *results) if x is not None)
    contenders = {**ours, **rivals, _COPY: _copy_call(place, moved)}
    seconds = time_each(contenders, None if place.name == "cpu" else place.synchronize)
    peer_seconds = {name: seconds[name] for name in rivals}
    return [
        Row(job, t.variant, seconds[t.variant.name], seconds[_COPY], peer_seconds, disagreeing)
        for t in op_calls
    ]


def _passes(op_call: OperatorCall, backward: bool) -> bool:
    """False where the variant refuses the case; a wrong result raises."""
    check = checking.check_gradients if backward else checking.check_outputs
    try:
        check(op_call, seed=0, probed=False)
    except Skipped:
        return False
    return True


def _our_call(
    op_call: OperatorCall, inputs: Sequence[Array], seeds: Sequence[Array], reuse_out: bool
) -> Callable[[], tuple[Array, ...]]:
    """The public function's whole path, validation included."""
    place, library, _ = op_call.variant
    grad_out = bare(tuple(seeds)) if seeds else dispatch.FORWARD
    attrs = {name: getattr(value, "name", value) for name, value in op_call.attrs.items()}
    call = functools.partial(
        dispatch.run, op_call.op, inputs, attrs, grad_out, place=place, library=library
    )
    return functools.partial(call, out=bare(call())) if reuse_out else call


def _peer_calls(
    workload: Workload, place: Place, operands: Sequence[Array], attrs: Any, ours: Sequence[Array]
) -> tuple[dict[str, Callable[[], Any]], tuple[str, ...]]:
    calls, disagreeing = {}, []
    for name, make in workload.peers.items():
        try:
            call = make(*operands, **attrs)
            theirs = as_tuple(call())
        except (ImportError, NotImplementedError):
            continue
        # A peer may leave out side outputs, such as running statistics.
        pairs = zip(map(place.to_host, ours), theirs, strict=False)
        if all(
            _agree(y, place.to_host(z) if place.owns(z) else peers.to_numpy(z)) for y, z in pairs
        ):
            calls[name] = call
        else:
            disagreeing.append(name)
    return calls, tuple(disagreeing)


def _agree(ours: Array, theirs: Array) -> bool:
    if ours.size != theirs.size:
        return False
    right = ours.astype(np.float64).ravel()
    error = np.linalg.norm(theirs.astype(np.float64).ravel() - right)
    return bool(error <= _agreement(ours.dtype) * np.linalg.norm(right))


def _agreement(dtype: DType) -> float:
    rounding = float(ml_dtypes.finfo(dtype).eps) if is_floating(dtype) else 0.0
    return max(_PEER_AGREEMENT, 8 * rounding)


@functools.cache
def _copy_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count())


def _copy_call(place: Place, moved: int) -> Callable[[], Any]:
    """A copy that reads and writes `moved` bytes in all."""
    source, target = (place.to_device(np.ones(moved // 2, np.uint8)) for _ in range(2))
    if place.name != "cpu" or moved < _THREADED_COPY:
        return lambda: place.copy(source, target)
    targets, sources = (np.array_split(x, thread_count()) for x in (target, source))
    return lambda: list(_copy_pool().map(np.copyto, targets, sources))
