"""Checks a kernel against results that are written down, so that it needs no reference."""

import numpy as np

from optest.model.case import Case
from optest.model.rounding import NDArray, format_of, round_to
from optest.model.trees import as_tuple, bare
from optest.model.verdict import CheckFailure
from optest.running.runner import Runner
from optest_kernels.core.dtypes import DType, accumulator, is_floating

from .expected import check_expected
from .session import as_results, call_kernel

# A correct kernel may be this many roundings of its accumulator away before the last rounding:
# one for a reciprocal, one for the product, and two for a library function.
_ROUNDINGS = 4
_CHUNK = 2**22  # elements compared at a time, so that a huge output is never widened whole


def check_stated(case: Case, runner: Runner) -> float:
    """Returns the share of the bound that was used."""
    assert case.stated is not None
    stated, results = case.stated.results, _results(case, runner)
    if case.stated.known:
        for k, (result, answer) in enumerate(zip(results, stated, strict=True)):
            if answer is not None:
                _require_known_answer(case, k, result, answer)
        return 0.0
    # Older frameworks give a whole-tensor reduction the shape [1].
    wanted = [
        want.reshape(()) if want is not None and (want.shape, got.shape) == ((1,), ()) else want
        for want, got in zip(stated, results, strict=True)
    ]
    return check_expected(case, results, wanted)


def _results(case: Case, runner: Runner) -> tuple[NDArray, ...]:
    """One plain call. Guard bands would double the memory of a case past 2**31 elements."""
    assert case.stated is not None
    count = len(case.stated.results)
    inputs = case.inputs if case.stated.known else tuple(map(np.copy, case.inputs))
    grad_out = (bare(case.gradient.grad_out or ()),) if case.gradient else ()
    returned = call_kernel(runner, (*grad_out, *inputs), case.scalar_values, "the given inputs")
    if len(as_tuple(returned)) != count:
        raise CheckFailure(f"the kernel returned {len(as_tuple(returned))} result(s), not {count}")
    return as_results(returned, (case.output_name(k, count) for k in range(count)))


def _require_known_answer(case: Case, k: int, result: NDArray, answer: NDArray) -> None:
    """`answer` has the result's shape, though it may be one value that is broadcast."""
    assert isinstance(case.contract.out_dtype, tuple)
    name, dtype = case.output_name(k, 0), case.contract.out_dtype[k]
    if (result.shape, result.dtype) != (answer.shape, dtype):
        raise CheckFailure(
            f"{name} is {result.dtype} of shape {result.shape},"
            f" but must be {dtype} of shape {answer.shape}"
        )
    distinct = answer[(*(slice(1 if stride == 0 else None) for stride in answer.strides), ...)]
    right, low, high = (np.broadcast_to(x, answer.shape) for x in _bounds(case, distinct, dtype))
    wrong, first, start = 0, None, 0
    chunks = np.nditer(
        [result, low, high], ["external_loop", "buffered", "zerosize_ok"], None, None, "C",
        buffersize=_CHUNK,
    )  # fmt: skip
    for got, lo, hi in chunks:
        bad = np.flatnonzero(~(((lo <= got) & (got <= hi)) | ((lo != lo) & (got != got))))
        if first is None and bad.size:
            first = tuple(map(int, np.unravel_index(start + bad[0], answer.shape)))
        wrong, start = wrong + bad.size, start + got.size
    if first is not None:
        raise CheckFailure(
            f"{name}: {wrong} of {result.size} elements differ from the known answer",
            [
                f"First at index {first}: got {result[first]}, expected {right[first]},"
                f" limit [{low[first]}, {high[first]}]"
            ],
        )


def _bounds(case: Case, answer: NDArray, dtype: DType) -> tuple[NDArray, ...]:
    """The rounded answer, and the lowest and highest values that count as it."""
    if (answer.dtype == dtype and case.exact) or not is_floating(dtype):
        return (answer.astype(dtype),) * 3
    roundoff = format_of(case.contract.compute_dtype or accumulator(dtype)).roundoff
    noise = 0 if case.exact else _ROUNDINGS * case.contract.slack * roundoff
    wide = answer.astype(np.float64)
    ends = wide * (1 - noise), wide * (1 + noise)
    return tuple(round_to(x, dtype) for x in (wide, np.minimum(*ends), np.maximum(*ends)))
