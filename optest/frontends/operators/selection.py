"""Naming and listing variants for parametrized tests."""

import pytest

from optest_kernels.core import registry
from optest_kernels.core.errors import unknown_name
from optest_kernels.core.kernel import Variant
from optest_kernels.core.op import Op


def variants(op: str) -> pytest.MarkDecorator:
    """Parametrize `variant` over every registered variant of an operator, with its markers."""
    found = registered_variants(registry.op(op))
    return pytest.mark.parametrize(
        "variant",
        [pytest.param(each, id=each.name, marks=pytest.mark.optest(op, each)) for each in found],
    )


def registered_variants(op: Op) -> list[Variant]:
    if found := registry.variants(op):
        return found
    raise ValueError(f"the operator {op.name!r} has no kernel; add one with optest.register_kernel")


def as_variant(op: Op, variant: Variant | str) -> Variant:
    if isinstance(variant, Variant):
        return variant
    if not isinstance(variant, str):
        raise TypeError(
            f"variant must be a Variant or a name like 'cpu_plain_float32': {variant!r}"
        )
    by_name = {each.name: each for each in registered_variants(op)}
    if variant not in by_name:
        raise ValueError(f"{op.name}: {unknown_name('variant', variant, by_name)}")
    return by_name[variant]
