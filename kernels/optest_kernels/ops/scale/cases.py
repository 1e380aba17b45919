"""The conformance suite of scale."""

from collections.abc import Iterator
from math import inf, nan

from ...core.cases import Case, full, values
from ...core.dtypes import BFLOAT16, FLOAT16, FLOATS, INT32, INT64

_WHOLE = {"scale": -3, "bias": 7}
_FRACTIONS = {"scale": -2.3, "bias": 0.7}
_BEFORE = {"bias_after_scale": False}


def scale() -> Iterator[Case]:
    yield Case("defaults", {"X": (3, 5)})
    yield Case("bias_after", {"X": (2, 3, 41)}, _FRACTIONS, FLOATS, probed=True)
    yield Case("bias_before", {"X": (2, 3, 41)}, _FRACTIONS | _BEFORE, FLOATS)
    yield Case("whole_after", {"X": (5, 13)}, _WHOLE)
    yield Case("integers", {"X": (2, 3, 41)}, _WHOLE, (INT32, INT64), probed=True)
    yield Case("whole_before", {"X": (5, 13)}, _WHOLE | _BEFORE)
    yield Case("scalar", {"X": ()}, _WHOLE)
    yield Case("empty_batch", {"X": (0, 3)}, _WHOLE)
    for size in (1, 7, 1025, 4099):  # beside the widths of vectors and blocks
        yield Case(f"tail_{size}", {"X": (size,)}, _WHOLE)
    yield Case("threaded", {"X": (3, 50021)}, _WHOLE, grad=False, large=True)
    yield Case(
        "special",
        {"X": values([nan, inf, -inf])},
        _WHOLE,
        FLOATS,
        grad=False,
        expect={"Out": [nan, -inf, inf]},
    )
    yield Case(
        "zero_times_infinity",
        {"X": values([nan, inf, 1])},
        {"scale": 0, "bias": 2},
        FLOATS,
        grad=False,
        expect={"Out": [nan, nan, 2]},
    )
    # Distributing the scale over the sum would leave rounding where these cancel.
    yield Case(
        "sum_cancels",
        {"X": values([-3, -3])},
        {"scale": 0.1, "bias": 3} | _BEFORE,
        FLOATS,
        grad=False,
        expect={"Out": 0},
    )
    # Neither the product nor the sum fits float16, but each result does.
    yield Case(
        "product_overflows",
        {"X": values([60000])},
        {"scale": 2, "bias": -60000},
        (FLOAT16,),
        grad=False,
        expect={"Out": 60000},
    )
    yield Case(
        "sum_overflows",
        {"X": values([60000])},
        {"scale": 0.5, "bias": 60000} | _BEFORE,
        (FLOAT16,),
        grad=False,
        expect={"Out": 60000},
    )
    # 3 * 87 is a tie in bfloat16, and rounding it before the bias gives 260.
    yield Case(
        "rounded_once",
        {"X": values([87])},
        {"scale": 3, "bias": 1},
        (BFLOAT16,),
        grad=False,
        expect={"Out": 262},
    )
    yield Case(
        "beyond_float32",
        {"X": values([2**24 + 1])},
        {"scale": 3, "bias": 2},
        (INT32, INT64),
        expect={"Out": 3 * 2**24 + 5},
    )
    yield Case(
        "beyond_float64",
        {"X": values([2**53 + 1])},
        {"scale": 3, "bias": 2},
        (INT64,),
        expect={"Out": 3 * 2**53 + 5},
    )
    yield Case(
        "wraps", {"X": values([2**31 - 1])}, {"scale": 2, "bias": 1}, (INT32,), expect={"Out": -1}
    )
    yield Case(
        "past_32_bits",
        {"X": full((2**31 + 5,), 3)},
        _WHOLE,
        (FLOAT16,),
        grad=False,
        expect={"Out": -2},
        huge=True,
    )
