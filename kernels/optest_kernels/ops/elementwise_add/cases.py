"""The conformance suite of elementwise_add."""

from collections.abc import Iterator
from math import inf, nan

from ...core.cases import Case, full, values
from ...core.dtypes import FLOAT16, FLOAT32, FLOATS, INT32, INT64, DType, Shape

_PAST_16_BITS = 2560  # a sum of ones stops at 256 in bfloat16 and at 2048 in float16
_PAST_FLOAT32 = 2**24 + 2**18  # and at 2**24 in float32


def _long_sum(
    name: str, x: Shape, y: Shape, count: int, dtypes: tuple[DType, ...] = FLOATS
) -> Case:
    """A gradient of `count` ones for each element of Y."""
    return Case(
        name,
        {"X": full(x, 1), "Y": full(y, 2)},
        dtypes=dtypes,
        expect={"Out": 3},
        expect_grads={"X": 1, "Y": count},
        large=count > _PAST_16_BITS,
    )


def elementwise_add() -> Iterator[Case]:
    yield Case("same_shape", {"X": (2, 3, 7, 9), "Y": (2, 3, 7, 9)}, probed=True)
    yield Case("channel_bias", {"X": (2, 3, 5, 7), "Y": (3,)}, {"axis": 1}, probed=True)
    yield Case("row_bias", {"X": (37, 19), "Y": (19,)})
    yield Case("short_rows", {"X": (701, 3), "Y": (3,)})
    yield Case("columns", {"X": (701, 3), "Y": (701,)}, {"axis": 0})
    yield Case("smaller_first_on_axis", {"X": (3, 4), "Y": (2, 3, 4, 5)}, {"axis": 1})
    yield Case("outer_sum", {"X": (9, 1), "Y": (1, 35)})
    yield Case("alternating", {"X": (2, 1, 4, 1, 3, 1), "Y": (3, 1, 5, 1, 2)})
    yield Case("one_value", {"X": (5, 67), "Y": (1,)})
    yield Case("scalars", {"X": (), "Y": ()})
    yield Case("empty_batch", {"X": (0, 3), "Y": (3,)})
    for size in (1, 7, 1025, 4099):  # beside the widths of vectors and blocks
        yield Case(f"tail_{size}", {"X": (3, size), "Y": (size,)})
    yield Case("longest_onednn_sum", {"X": (2**12, 3), "Y": (3,)}, dtypes=(FLOAT32,))
    yield Case("threaded", {"X": (3, 7, 5003), "Y": (7, 1)}, large=True)
    yield Case(
        "smaller_first",
        {"X": full((2, 1, 2), 1), "Y": full((2, 2, 2), 2)},
        expect={"Out": 3},
        expect_grads={"X": 2, "Y": 1},
    )
    yield Case(
        "special",
        {"X": values([nan, 1, inf, inf]), "Y": values([1, nan, -inf, 1])},
        dtypes=FLOATS,
        grad=False,
        expect={"Out": [nan, nan, nan, inf]},
    )
    yield Case(
        "overflow",
        {"X": values([65504, 65504]), "Y": values([15, 16])},
        dtypes=(FLOAT16,),
        grad=False,
        expect={"Out": [65504, inf]},
    )
    yield Case(
        "beyond_float32",
        {"X": values([2**24 + 1]), "Y": values([2])},
        dtypes=(INT32, INT64),
        expect={"Out": 2**24 + 3},
    )
    yield Case(
        "beyond_float64",
        {"X": values([2**62 + 1]), "Y": values([2])},
        dtypes=(INT64,),
        expect={"Out": 2**62 + 3},
    )
    yield Case(
        "wraps",
        {"X": values([2**31 - 1]), "Y": values([1])},
        dtypes=(INT32,),
        expect={"Out": -(2**31)},
    )
    yield _long_sum("sum_of_258", (258, 1), (1,), 258)
    yield _long_sum("long_outer_sum", (_PAST_16_BITS, 2), (2,), _PAST_16_BITS)
    yield _long_sum("long_inner_sum", (2, _PAST_16_BITS), (2, 1), _PAST_16_BITS)
    yield _long_sum("longest_outer_sum", (_PAST_FLOAT32, 2), (2,), _PAST_FLOAT32, (FLOAT32,))
    yield Case(
        "past_32_bits",
        {"X": full((2**16 + 1, 1), 1), "Y": full((2**15,), 2)},
        dtypes=(FLOAT16,),
        grad=False,
        expect={"Out": 3},
        huge=True,
    )
