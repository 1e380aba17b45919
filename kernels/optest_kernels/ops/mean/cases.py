"""The conformance cases of mean, reduce_mean and reduce_sum."""

from collections.abc import Iterator
from math import inf, nan
from typing import Any

import ml_dtypes
import numpy as np

from ...core.cases import Case, full, normal, values
from ...core.dtypes import FLOAT16, FLOAT32, FLOATS, INT32, INT64, Array, DType, Shape

_INTEGERS = (INT32, INT64)
_REDUCTIONS: dict[str, tuple[Shape, dict[str, Any]]] = {
    "first_axis": ((5, 3, 11), {}),
    "middle_axis": ((3, 6, 9), {"dim": 1, "keep_dim": True}),
    "last_axis": ((2, 3, 43), {"dim": -1}),
    "short_rows": ((19, 2), {"dim": 1}),
    "channels": ((2, 3, 4, 5), {"dim": (0, 2, 3)}),
    "alternate_axes": ((2, 3, 4, 5, 2), {"dim": (3, 1), "keep_dim": True}),
    "narrow_columns": ((515, 3), {"dim": 0}),
    "wide_columns": ((5, 2051), {"dim": 0}),
    "axes_of_one": ((1, 4, 1, 3), {"dim": (0, 2)}),
    "all_axes": ((3, 4, 5), {"dim": 1, "reduce_all": True, "keep_dim": True}),
    "no_axis_named": ((3, 4), {"dim": ()}),
    "scalar": ((), {"dim": -1}),
    "empty_batch": ((0, 3), {"dim": 1}),
}
_PROBED = ("middle_axis", "last_axis", "channels")
_PAST_FLOAT32 = 2**25  # ones, whose serial float32 sum stops growing at 2**24
_PAST_HALVES = 2**12  # likewise for bfloat16 at 256, and float16 at 2048


def mean() -> Iterator[Case]:
    # Off centre, or an integer mean would often be 0, and a kernel that does nothing would pass.
    yield Case("matrix", {"X": normal((7, 11), mean=-20, std=30)}, probed=True)
    yield Case("scalar", {"X": ()})
    for size in (1, 7, 33, 257):
        yield Case(f"length_{size}", {"X": (size,)})
    yield Case("offset", {"X": normal((3, 12001), mean=100)}, dtypes=FLOATS)
    yield from _known_answers({})
    ones = {"X": full((_PAST_FLOAT32,), 1)}
    yield Case("longest_sum", ones, {}, (FLOAT32,), grad=False, expect={"Out": 1}, large=True)
    yield Case("huge", {"X": _late_rows}, {}, (FLOAT16,), grad=False, expect={"Out": 1}, huge=True)


def reduce_mean() -> Iterator[Case]:
    for name, (shape, attrs) in _REDUCTIONS.items():
        yield Case(name, {"X": shape}, attrs, probed=name in _PROBED)
    yield from _known_answers({"dim": 0})
    one = {"Out": 1}
    yield Case("long_columns", {"X": full((_PAST_HALVES, 2), 1)}, {"dim": 0}, expect=one)
    for axis, shape in enumerate([(_PAST_FLOAT32, 2), (2, _PAST_FLOAT32)]):
        name, x = f"longest_sum_along_{axis}", {"X": full(shape, 1)}
        yield Case(name, x, {"dim": axis}, (FLOAT32,), grad=False, expect=one, large=True)
    x, rows = {"X": _late_rows}, {"Out": [0] * 32 + [33]}
    yield Case("huge", x, {"dim": 1}, (FLOAT16,), grad=False, expect=rows, huge=True)


def reduce_sum() -> Iterator[Case]:
    def known(name: str, x: list[float], out: float, dtypes: tuple[DType, ...] | None) -> Case:
        return Case(name, {"X": values(x)}, {}, dtypes, grad=False, expect={"Out": out})

    # The cases of reduce_mean cover the other paths through the kernels that the two share.
    for name in ("middle_axis", "last_axis", "all_axes", "scalar", "empty_batch"):
        shape, attrs = _REDUCTIONS[name]
        yield Case(name, {"X": shape}, attrs, probed=name == "middle_axis")
    ones = {"X": full((_PAST_HALVES, 2), 1)}
    yield Case("long_columns", ones, expect={"Out": _PAST_HALVES}, expect_grads={"X": 1})
    ones, total = {"X": full((_PAST_FLOAT32,), 1)}, {"Out": _PAST_FLOAT32}
    yield Case("longest_sum", ones, {}, (FLOAT32,), grad=False, expect=total, large=True)
    yield known("nothing", [], 0, None)
    yield known("nan", [1, nan, 2], nan, FLOATS)
    yield known("both_infinities", [inf, -inf], nan, FLOATS)
    for dtype in FLOATS:
        largest = float(ml_dtypes.finfo(dtype).max)
        yield known(f"overflows_{dtype}", [largest, largest], inf, (dtype,))
        yield known(f"returns_to_{dtype}_limit", [largest, largest, -largest], largest, (dtype,))
    yield known("beyond_int32", [-(2**31)] * 3, -3 * 2**31, _INTEGERS)
    yield known("wraps", [2**63 - 1] * 5, 2**63 - 5, (INT64,))
    yield known("wraps_downwards", [-(2**63), -1], 2**63 - 1, (INT64,))


def _known_answers(attrs: dict[str, Any]) -> Iterator[Case]:
    def known(name: str, x: list[float], out: float, dtypes: tuple[DType, ...]) -> Case:
        return Case(name, {"X": values(x)}, attrs, dtypes, grad=False, expect={"Out": out})

    ones, share = {"X": full((_PAST_HALVES,), 1)}, {"X": 1 / _PAST_HALVES}
    yield Case("long_sum", ones, attrs, FLOATS, expect={"Out": 1}, expect_grads=share)
    yield known("nothing", [], nan, FLOATS)
    yield known("nan", [1, nan, 2], nan, FLOATS)
    yield known("infinity", [1, inf, 2], inf, FLOATS)
    yield known("both_infinities", [inf, -inf], nan, FLOATS)
    yield known("truncates", [1, 2], 1, _INTEGERS)
    yield known("truncates_towards_zero", [-1, -2], -1, _INTEGERS)
    for dtype in FLOATS:
        largest = float(ml_dtypes.finfo(dtype).max)
        yield known(f"at_{dtype}_limit", [largest] * 4, largest, (dtype,))
    for dtype in _INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        yield known(f"at_{dtype}_maximum", [high, high, high - 1], high - 1, (dtype,))
        yield known(f"at_{dtype}_minimum", [low, low, low], low, (dtype,))


def _late_rows(_: np.random.Generator, dtype: DType) -> Array:
    """Zero, but for the row that starts at element 2**31."""
    x = np.zeros((33, 2**26), dtype)
    x[-1] = 33
    return x
