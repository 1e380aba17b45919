"""A sum of two or more arrays as a chain of additions, on any place."""

from collections.abc import Callable, Sequence

from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, Spec
from ...core.place import Place
from ..elementwise_add.op import AddPlan


def add_up(
    place: Place,
    add: Callable[[AddPlan, Array, Array, Array], None],
    terms: Sequence[Array],
    out: Array,
) -> None:
    """`add` is the place's kernel for elementwise_add, which can keep its x and out in float32."""
    plan = AddPlan((Spec(out.shape, out.dtype),), (out.size,), (1,), (1,))
    total, *middle, last = terms
    would_round = middle and out.dtype in (FLOAT16, BFLOAT16)
    partial = place.empty(out.shape, FLOAT32) if would_round else out
    for term in middle:
        add(plan, total, term, partial)
        total = partial
    add(plan, total, last, out)
