"""The conformance suite: every shipped case on every registered variant. A pytest module."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

from optest_kernels.core import registry
from optest_kernels.core.attributes import REQUIRED
from optest_kernels.core.cases import Case
from optest_kernels.core.contract import Interval
from optest_kernels.core.dtypes import MINIFLOATS, Array, is_floating
from optest_kernels.core.kernel import Variant
from optest_kernels.core.op import Op

from . import rerun
from .frontends.operators import checking, pins
from .frontends.operators.call import OperatorCall, Skipped
from .loading import load_source

_GENERIC_SHAPE = (5, 5)  # suits elementwise, row-wise and matrix operators alike


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    option = metafunc.config.option
    for source in option.optest_load:
        load_source(source)
    ops = [registry.op(name) for name in option.optest_op] or registry.ops()
    backward = metafunc.function is test_grad
    runs = [run for op in ops for run in _runs(op, backward, option.optest_huge)]
    if not runs:  # an empty parametrization would show up as a skipped test
        runs = [pytest.param(None, None, None, marks=pytest.mark.skip("no variant has one"))]
    metafunc.parametrize(("op", "case", "variant"), runs)


def test_output(op: Op, case: Case, variant: Variant) -> None:
    op_call = _op_call(op, case, variant, backward=False)
    if case.expect is not None:
        checking.check_known_answers(op_call, case.expect, backward=False)
    else:
        checking.check_outputs(op_call, seed=rerun.seed(), probed=case.probed)


def test_grad(op: Op, case: Case, variant: Variant) -> None:
    op_call = _op_call(op, case, variant, backward=True)
    if case.expect_grads is not None:
        checking.check_known_answers(op_call, case.expect_grads, backward=True)
    else:
        checking.check_gradients(op_call, seed=rerun.seed(), probed=case.probed)


def cases_of(op: Op) -> tuple[Case, ...]:
    """The shipped cases; for a user's operator, one with its default attributes."""
    defaulted = all(attribute.default is not REQUIRED for attribute in op.attributes.values())
    if op.cases or op.reference is None or not defaulted:
        return op.cases
    return (Case("generic", dict.fromkeys(op.inputs, _GENERIC_SHAPE), probed=True),)


def _runs(op: Op, backward: bool, huge: bool) -> Iterator[Any]:
    for variant in registry.variants(op, backward=backward):
        for case in cases_of(op):
            markers = pins.out_dtype_markers(op, case.attrs)
            if not _applies(case, variant, huge) or (backward and not _has_gradient(case, markers)):
                continue
            if not _takes_results(op, variant, markers):
                continue
            marks = [pytest.mark.optest(op.name, variant, *markers)]
            if reason := registry.known_difference(op.name, variant, case.name, backward=backward):
                marks.append(pytest.mark.xfail(reason=f"known difference: {reason}", strict=True))
            name = re.sub(r"[^\w.+]+", "_", case.name)  # so that -k can select it
            yield pytest.param(op, case, variant, id=f"{op.name}-{name}-{variant}", marks=marks)


def _applies(case: Case, variant: Variant, huge: bool) -> bool:
    suits = case.dtypes is None or variant.dtype in case.dtypes
    too_slow = (case.large or case.huge) and registry.place(variant.place).emulated
    return suits and not too_slow and (huge or not case.huge)


def _takes_results(op: Op, variant: Variant, out_dtypes: list[str]) -> bool:
    """A library is asked for minifloat results only if it has a variant of that dtype."""
    narrow = [dtype for dtype in MINIFLOATS if dtype.name in out_dtypes]
    return all(variant._replace(dtype=dtype) in registry.variants(op) for dtype in narrow)


def _has_gradient(case: Case, out_dtypes: list[str]) -> bool:
    judged = case.expect_grads is not None or (case.grad and case.expect is None)
    return judged and all("float" in name for name in out_dtypes)


def _op_call(op: Op, case: Case, variant: Variant, *, backward: bool) -> OperatorCall:
    """The case's inputs, brought within the contract that the kernel declares."""
    rng = np.random.default_rng(rerun.seed())
    with np.errstate(all="ignore"):  # cases overflow, and cast NaN, on purpose
        op_call = OperatorCall.of(op, variant, case.make_inputs(rng, variant.dtype), case.attrs)
    contract = op_call.kernel(backward=backward).contract
    has_answer = (case.expect_grads if backward else case.expect) is not None
    arrays = []
    for position, x in zip(op_call.present, op_call.arrays, strict=True):
        domain = contract.domain_of(position) if is_floating(x.dtype) else None
        if contract.nan == "unspecified" and is_floating(x.dtype) and not np.isfinite(x).all():
            raise Skipped("the case has NaN or infinity, and the kernel declares nan='unspecified'")
        if domain and not np.all((domain[0] <= x) & (x <= domain[1])):
            if has_answer:
                raise Skipped(f"the case lies outside the declared domain {domain}")
            x = _within(x, domain, rng)
        arrays.append(x)
    op_call = op_call.with_arrays(arrays)
    if not op.cases:
        _require_suitable(op_call)
    return op_call


def _within(x: Array, domain: Interval, rng: np.random.Generator) -> Array:
    """`x` with fresh values in place of those outside the domain."""
    low, high = domain
    anchor = min(max(0, low), high)
    start, stop = max(low, anchor - 2), min(high, anchor + 2)
    margin = (stop - start) / 16  # rounding to the dtype must not leave the domain
    fresh = np.asarray(rng.uniform(start + margin, stop - margin, x.shape)).astype(x.dtype)
    return np.where((low <= x) & (x <= high), x, fresh)


def _require_suitable(op_call: OperatorCall) -> None:
    try:
        with np.errstate(all="raise", under="ignore"):
            op_call.reference(*(x.astype(np.float64) for x in op_call.arrays))
    except Exception as error:
        raise Skipped(
            f"{op_call.op.name} ships no cases, and its reference refuses normal inputs of shape"
            f" {_GENERIC_SHAPE} ({error!r}); test it with OpTest or check_op"
        ) from None
