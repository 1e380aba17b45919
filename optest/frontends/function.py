"""`optest.check` and `optest.check_grad`, for plain functions."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from optest import ledger
from optest.explain.keeping import keep_function_case
from optest.explain.saved_case import SavedCase
from optest.judging.gradients import check_backward
from optest.judging.outputs import check_forward
from optest.model.case import Case
from optest.model.result import Result
from optest.model.verdict import CheckFailure
from optest.probes import require_known
from optest.running.bridge import Bridge, numpy_dtype
from optest_kernels.core.contract import Contract, Domain
from optest_kernels.core.dtypes import ALL_DTYPES, is_floating

Function: TypeAlias = Callable[..., Any]

__unittest = True  # keeps this module's frames out of tracebacks


def check(
    kernel: Function,
    reference: Function,
    *inputs: Any,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    domain: Domain | None = None,
    nan: str = "propagate",
    deterministic: bool = False,
    slack: float = 1.0,
    skip_probes: str | Iterable[str] | None = None,
    reason: str | None = None,
    seed: int = 0,
) -> Result:
    """Check `kernel(*inputs)` against `reference`, on these inputs and on probes made from them.

    The reference gets floating inputs widened to float64. A kernel that requires a parameter
    named `out` is handed a poisoned, guarded buffer. Inputs that are not arrays, such as an axis,
    are passed on as they are. A wrong kernel raises AssertionError; misuse raises TypeError or
    ValueError.

    Args:
        out_dtype: the output's dtype, or one per output, if it is not that of a floating input.
        compute_dtype: the precision of intermediates, if not float32 sums and a few roundings.
        domain: (low, high) of valid inputs, or a list with one such pair or None per input.
        nan: "propagate", or "unspecified" if NaN and infinity may give anything.
        deterministic: repeated calls must be bit-equal.
        slack: a factor on the noise allowance. It needs a `reason`.
        skip_probes: names of probes to leave out. It needs a `reason`.
        seed: of every random choice that the check makes.
    """
    __tracebackhide__ = True
    call = _Call(kernel, reference, inputs, seed)
    contract = _contract(
        out_dtype, compute_dtype, domain, nan, deterministic, slack, skip_probes, reason
    )
    writer = _writer(kernel, len(inputs))
    case = call.case(call.bridge.forward(writer or kernel), contract, leading=0)
    case = dataclasses.replace(case, takes_out=writer is not None)
    with call.recorded(contract, wrt=None) as results:
        results.append(check_forward(case, seed=int(seed)))
    return results[0]


def check_grad(
    backward: Function,
    reference: Function,
    *inputs: Any,
    wrt: int | Sequence[int] | None = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    domain: Domain | None = None,
    nan: str = "propagate",
    deterministic: bool = False,
    slack: float = 1.0,
    skip_probes: str | Iterable[str] | None = None,
    reason: str | None = None,
    seed: int = 0,
) -> Result:
    """Check `backward(grad_out, *inputs)` against differences of the forward `reference`.

    `backward` returns one gradient per floating input, or per position in `wrt`. With several
    outputs `grad_out` is a tuple. It has `out_dtype`, or else the first floating input's dtype.
    The other keywords are those of `check`.
    """
    __tracebackhide__ = True
    call = _Call(backward, reference, inputs, seed)
    contract = _contract(
        out_dtype, compute_dtype, domain, nan, deterministic, slack, skip_probes, reason
    )
    positions = call.differentiable(wrt)
    case = call.case(call.bridge.backward(backward, positions), contract, leading=1)
    with call.recorded(contract, positions) as results:
        among_arrays = [list(call.arrays).index(position) for position in positions]
        results.append(check_backward(case, among_arrays, seed=int(seed)))
    return results[0]


class _Call:
    """The arguments of one check. The checker sees only the arrays among them."""

    def __init__(
        self, kernel: Function, reference: Function, inputs: Sequence[Any], seed: int
    ) -> None:
        for role, function in ("kernel", kernel), ("reference", reference):
            if not callable(function):
                raise TypeError(f"the {role} must be a function, not {type(function).__name__}")
        if not isinstance(seed, int | np.integer):
            raise TypeError(f"seed must be an integer, not {seed!r}")
        self._kernel, self._reference, self._seed = kernel, reference, int(seed)
        self.bridge = Bridge(inputs)
        self._inputs = self.bridge.inputs
        self._is_plain = all(x is y for x, y in zip(inputs, self._inputs, strict=True))
        self.arrays = {
            position: _as_array(position, x)
            for position, x in enumerate(self._inputs)
            if isinstance(x, np.ndarray | np.generic)
        }
        if not self.arrays:
            kinds = ", ".join(type(x).__name__ for x in inputs) or "no inputs"
            raise TypeError(f"at least one input must be an array; got {kinds}")

    def case(self, kernel: Function, contract: Contract, leading: int) -> Case:
        """`leading` arguments of the kernel come before the inputs."""
        if (domains := contract.domains) is not None:
            if len(domains) != len(self._inputs):
                raise ValueError(
                    f"domain lists {len(domains)} range(s) for {len(self._inputs)} input(s)"
                )
            contract = dataclasses.replace(contract, domains=tuple(domains[i] for i in self.arrays))
        return Case(
            self._on_arrays(kernel, leading),
            self._on_arrays(self.bridge.reference(self._reference), 0),
            tuple(self.arrays.values()),
            contract,
            input_names=tuple(f"input {position}" for position in self.arrays),
            require_finite=True,
        )

    def differentiable(self, wrt: int | Sequence[int] | None) -> tuple[int, ...]:
        floating = [position for position, x in self.arrays.items() if is_floating(x.dtype)]
        if not floating:
            raise TypeError("no input is a floating array, so there is no gradient to check")
        if wrt is None:
            return tuple(floating)
        positions = tuple(wrt) if isinstance(wrt, Iterable) else (wrt,)
        if not all(isinstance(position, int | np.integer) for position in positions):
            raise TypeError(f"wrt takes positions of inputs, such as [0, 2]; got {wrt!r}")
        if not positions or len(set(positions)) < len(positions) or set(positions) - set(floating):
            raise ValueError(f"wrt={wrt!r} must name distinct floating inputs, out of {floating}")
        return tuple(map(int, positions))

    @contextmanager
    def recorded(self, contract: Contract, wrt: tuple[int, ...] | None) -> Iterator[list[Result]]:
        """Enter the check made inside in the ledger, and save its inputs if it fails."""
        backward = wrt is not None
        entry = ledger.Record(self.bridge.place, backward=backward, loosened=contract.loosened())
        results: list[Result] = []
        try:
            yield results
        except CheckFailure as failure:
            ledger.record(dataclasses.replace(entry, passed=False))
            if self._is_plain and len(self.arrays) == len(self._inputs):
                keywords = _keywords(contract) | ({"wrt": list(wrt)} if wrt else {})
                inputs = tuple(self.arrays.values())
                saved = SavedCase(inputs, self._seed, backward, failure.summary, keywords)
                keep_function_case(failure, saved, self._kernel, self._reference)
            raise
        ledger.record(dataclasses.replace(entry, share=results[0].share))

    def _on_arrays(self, function: Function, leading: int) -> Function:
        def call(*arguments: Any, **out: Any) -> Any:
            arrays = dict(zip(self.arrays, arguments[leading:], strict=True))
            inputs = [arrays.get(position, x) for position, x in enumerate(self._inputs)]
            return function(*arguments[:leading], *inputs, **out)

        return call


def _as_array(position: int, value: Any) -> np.ndarray[Any, Any]:
    array = np.asarray(value)
    native = array.dtype.newbyteorder("=") if array.dtype.byteorder in "<>" else array.dtype
    if native not in ALL_DTYPES:
        raise TypeError(
            f"input {position} has dtype {array.dtype}; the checker takes"
            f" {', '.join(map(str, ALL_DTYPES))}"
        )
    return array.astype(native, order="C" if 0 in array.strides else "K")


def _contract(
    out_dtype: Any,
    compute_dtype: Any,
    domain: Domain | None,
    nan: str,
    deterministic: bool,
    slack: float,
    skip_probes: str | Iterable[str] | None,
    reason: str | None,
) -> Contract:
    skipped = [skip_probes] if isinstance(skip_probes, str) else list(skip_probes or ())
    require_known(skipped)
    return Contract.of(
        out_dtype=numpy_dtype(out_dtype),
        compute_dtype=numpy_dtype(compute_dtype),
        domain=domain,
        nan=nan,
        deterministic=deterministic,
        slack=slack,
        skip_probes=skipped,
        reason=reason,
    )


def _keywords(contract: Contract) -> dict[str, Any]:
    """The keywords that declare this contract."""
    defaults = vars(Contract())  # compared as text, since float64 == None
    declared = {k: v for k, v in vars(contract).items() if repr(v) != repr(defaults[k])}
    if "domains" in declared:
        declared["domain"] = list(declared.pop("domains"))
    if "skip_probes" in declared:
        declared["skip_probes"] = sorted(contract.skip_probes)
    return declared


def _writer(kernel: Function, inputs: int) -> Function | None:
    """A kernel that requires `out`, as one that takes it by keyword. None for any other."""
    try:
        parameters = inspect.signature(kernel).parameters
    except (TypeError, ValueError):  # built-ins and ufuncs may have no signature
        return None
    out = parameters.get("out")
    if out is None or out.default is not out.empty:
        return None
    if out.kind is out.KEYWORD_ONLY:
        return kernel
    positional = [p for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    at = list(parameters).index("out")
    if at < inputs and sum(p.default is p.empty for p in positional) <= inputs:
        return None  # an input happens to be called `out`
    return lambda *arguments, out: kernel(*arguments[:at], out, *arguments[at:])
