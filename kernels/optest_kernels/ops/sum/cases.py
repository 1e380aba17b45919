"""The conformance cases of sum."""

from collections.abc import Iterator
from math import inf, nan

from ...core.cases import Case, Maker, values
from ...core.dtypes import BFLOAT16, FLOAT16, FLOATS, INT32, INT64, DType, Shape


def in_slots(*terms: Shape | Maker) -> dict[str, Shape | Maker]:
    return {f"X{position}": term for position, term in enumerate(terms)}


def sum() -> Iterator[Case]:
    def known(name: str, terms: list[float], out: float, *dtypes: DType) -> Case:
        inputs = in_slots(*(values([term]) for term in terms))
        return Case(name, inputs, dtypes=dtypes, grad=False, expect={"Out": out})

    yield Case("three", in_slots(*[(5, 19)] * 3), probed=True)
    for count in (1, 2, 12):
        yield Case(f"count_{count}", in_slots(*[(37,)] * count))
    yield Case("scalars", in_slots((), (), ()))
    yield Case("empty_batch", in_slots(*[(0, 3)] * 3))
    yield Case(
        "several_blocks", in_slots(*[(2**20 + 3,)] * 3), {}, (FLOAT16,), grad=False, large=True
    )
    yield known("nan", [1, nan, 2], nan, *FLOATS)
    yield known("both_infinities", [inf, 1, -inf], nan, *FLOATS)
    yield known("float16_rounded_once", [2048, 1, 1, 1, 1], 2052, FLOAT16)
    yield known("bfloat16_rounded_once", [256, 1, 1, 1, 1], 260, BFLOAT16)
    yield known("returns_to_float16_limit", [65504, 65504, -65504], 65504, FLOAT16)
    yield known("beyond_float64", [2**62, 1, 2], 2**62 + 3, INT64)
    yield known("wraps", [2**31 - 2, 1, 1], -(2**31), INT32)
