"""The conformance suite of relu."""

from collections.abc import Iterator
from math import inf, nan

from ...core.cases import Case, full, values
from ...core.dtypes import FLOAT16

_SPECIAL = [nan, -nan, inf, -inf, -1.0, 2.0]
_RECTIFIED = [nan, nan, inf, 0.0, 0.0, 2.0]
_HALF_EDGES = [65504.0, -65504.0, 2.0**-24, -(2.0**-24)]  # the largest value and the smallest


def relu() -> Iterator[Case]:
    yield Case("feature_map", {"X": (2, 3, 7, 9)}, probed=True)
    yield Case("scalar", {"X": ()})
    yield Case("empty_batch", {"X": (0, 3)})
    for size in (1, 7, 33, 1025, 4099):  # beside the widths of vectors and blocks
        yield Case(f"tail_{size}", {"X": (size,)})
    yield Case("threaded", {"X": (3, 50021)}, grad=False, large=True)
    yield Case("nan", {"X": values([nan])}, grad=False, expect={"Out": nan})
    # Long enough to put each special value in a vector body and in a tail.
    yield Case("special", {"X": values(_SPECIAL * 11)}, grad=False, expect={"Out": _RECTIFIED * 11})
    yield Case(
        "slopes",
        {"X": values([-inf, -2, 3, inf])},
        expect={"Out": [0, 0, 3, inf]},
        expect_grads={"X": [0, 0, 1, 1]},
    )
    yield Case(
        "half_edges",
        {"X": values(_HALF_EDGES)},
        dtypes=(FLOAT16,),
        expect={"Out": [65504, 0, 2.0**-24, 0]},
        expect_grads={"X": [1, 0, 1, 0]},
    )
    yield Case(
        "past_32_bits",
        {"X": full((2**31 + 5,), 3)},
        dtypes=(FLOAT16,),
        grad=False,
        expect={"Out": 3},
        huge=True,
    )
