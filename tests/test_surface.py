"""The public names are a promise, and every shipped operator comes whole."""

import builtins

import pytest

import optest
import optest_kernels as ok
from optest_kernels.core import registry

SHIPPED = [op for op in registry.ops() if op.package]


@pytest.mark.parametrize("package", [optest, ok])
def test_every_public_name_resolves_and_is_documented(package):
    assert [name for name in package.__all__ if not getattr(package, name).__doc__] == []
    assert not hasattr(package, "no_such_name")


def test_a_star_import_hides_no_built_in():
    assert set(ok.__all__).isdisjoint(vars(builtins))


@pytest.mark.parametrize("op", SHIPPED, ids=lambda op: op.name)
def test_an_operator_has_its_function_reference_cases_and_benchmark(op):
    assert getattr(ok, op.name).op is op
    assert (f"{op.name}_grad" in ok.__all__) == bool(registry.variants(op, backward=True))
    assert op.reference is not None
    assert any(case.probed for case in op.cases)
    assert op.workloads
    for workload in op.workloads:
        op.with_defaults(op.parse_attributes(workload.case.attrs))
        slots = workload.case.inputs
        assert set(slots) <= set(op.with_input_count(len(slots)).inputs)
