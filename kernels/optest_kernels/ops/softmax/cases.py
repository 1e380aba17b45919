"""The conformance suites of softmax and softmax_with_cross_entropy."""

from collections.abc import Iterator
from math import inf, nan

import ml_dtypes
import numpy as np

from ...core.cases import Case, Maker, full, normal, uniform, values
from ...core.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType, Shape

_MASKED_PREFIX = [-inf] * 1100 + [5, 5]  # longer than a block, so that one is wholly masked
_SOFT = {"soft_label": True}


def _of_largest(*multiples: float) -> Maker:
    """One row of multiples of the dtype's largest value."""
    return lambda _, dtype: (np.array([multiples]) * float(ml_dtypes.finfo(dtype).max)).astype(
        dtype
    )


def _labels(shape: Shape, classes: int, dtype: DType = INT64) -> Maker:
    return uniform(shape, 0, classes, dtype)


def _label(*classes: int) -> Maker:
    return values(classes, (len(classes), 1), INT64)


def softmax() -> Iterator[Case]:
    yield Case("rows", {"X": (5, 37)}, probed=True)
    yield Case("middle_axis", {"X": (2, 5, 3, 7)}, {"axis": 1}, probed=True)
    yield Case("first_axis", {"X": (6, 301)}, {"axis": 0})
    yield Case("negative_axis", {"X": (3, 4, 5)}, {"axis": -2})
    yield Case("many_short_rows", {"X": (301, 3)})
    for size in (2, 7, 33, 1000, 4099):  # beside the widths of vectors and blocks
        yield Case(f"tail_{size}", {"X": (3, size)})
    yield Case("threaded", {"X": (67, 1001)}, grad=False, large=True)
    yield Case("longest_onednn_sum", {"X": (2, 2**16)}, dtypes=(FLOAT32,), large=True)
    yield Case("scalar", {"X": ()}, expect={"Out": 1}, expect_grads={"X": 0})
    yield Case("one_class", {"X": (4, 1)}, expect={"Out": 1}, expect_grads={"X": 0})
    yield Case("empty_batch", {"X": (0, 3)})
    yield Case("no_classes", {"X": (3, 0)})
    yield Case("wide_spread", {"X": normal((4, 50), 0, 12)}, grad=False)
    yield Case("far_above_zero", {"X": normal((4, 19), 1000, 2)}, grad=False)
    yield Case("far_below_zero", {"X": normal((4, 19), -1000, 2)}, grad=False)
    yield Case("long_sum", {"X": full((512,), 0)}, grad=False, expect={"Out": 1 / 512})
    yield Case(
        "long_outer_sum",
        {"X": full((4096, 2), 0)},
        {"axis": 0},
        grad=False,
        expect={"Out": 1 / 4096},
    )
    yield Case(
        "longest_sum",
        {"X": full((2**25,), 0)},
        dtypes=(FLOAT32,),
        grad=False,
        expect={"Out": 2.0**-25},
        large=True,
    )
    yield Case("masked", {"X": values([0, -inf])}, expect={"Out": [1, 0]}, expect_grads={"X": 0})
    yield Case(
        "masked_prefix",
        {"X": values(_MASKED_PREFIX)},
        grad=False,
        expect={"Out": [0] * 1100 + [0.5, 0.5]},
    )
    yield Case(
        "masked_column",
        {"X": values([[-inf, 1], [3, -inf]])},
        {"axis": 0},
        grad=False,
        expect={"Out": [[0, 1], [1, 0]]},
    )
    yield Case(
        "undefined_rows",
        {"X": values([[-inf, -inf], [inf, 0], [nan, 0], [0, nan], [1, 1]])},
        grad=False,
        expect={"Out": [[nan]] * 4 + [[0.5]]},
    )
    yield Case(
        "at_the_limit", {"X": _of_largest(1, -1, 1)}, grad=False, expect={"Out": [0.5, 0, 0.5]}
    )
    yield Case("at_the_lower_limit", {"X": _of_largest(-1, -1)}, grad=False, expect={"Out": 0.5})
    yield Case(
        "past_32_bits",
        {"X": full((2097153, 1024), 0)},
        dtypes=(FLOAT16,),
        grad=False,
        expect={"Out": 1 / 1024},
        huge=True,
    )


def softmax_with_cross_entropy() -> Iterator[Case]:
    yield Case("hard", {"Logits": (9, 37), "Label": _labels((9, 1), 37)}, probed=True)
    yield Case("flat_int32_labels", {"Logits": (67, 10), "Label": _labels((67,), 10, INT32)})
    yield Case(
        "hard_middle_axis", {"Logits": (2, 5, 3, 7), "Label": _labels((2, 1, 3, 7), 5)}, {"axis": 1}
    )
    yield Case(
        "ignored_class", {"Logits": (40, 3), "Label": _labels((40, 1), 3)}, {"ignore_index": 1}
    )
    yield Case("ignored_by_default", {"Logits": (3, 4), "Label": _label(3, -100, 0)})
    # The weights do not sum to 1, which the usual shortcut for the gradient assumes.
    yield Case("soft", {"Logits": (9, 21), "Label": uniform((9, 21), 0, 1)}, _SOFT, probed=True)
    yield Case(
        "soft_first_axis", {"Logits": (5, 35), "Label": uniform((5, 35), 0, 1)}, _SOFT | {"axis": 0}
    )
    for size in (2, 1000, 4099):  # beside the widths of vectors and blocks
        yield Case(f"tail_{size}", {"Logits": (5, size), "Label": _labels((5, 1), size)})
    yield Case(
        "threaded", {"Logits": (67, 1001), "Label": _labels((67, 1), 1001)}, grad=False, large=True
    )
    yield Case(
        "one_class",
        {"Logits": (2, 1), "Label": _label(0, 0)},
        expect={"Softmax": 1, "Loss": 0},
        expect_grads={"Logits": 0},
    )
    yield Case("empty_batch", {"Logits": (0, 3), "Label": _labels((0, 1), 3)})
    yield Case("no_classes", {"Logits": (2, 0), "Label": (2, 0)}, _SOFT, grad=False)
    yield Case(
        "far_above_zero",
        {"Logits": normal((8, 19), 1000, 2), "Label": _labels((8, 1), 19)},
        grad=False,
    )
    yield Case(
        "long_sum",
        {"Logits": full((2, 4096), 0), "Label": full((2, 4096), 1 / 4096)},
        _SOFT,
        grad=False,
    )
    # The label's probability underflows, so the loss cannot come from its logarithm.
    yield Case(
        "wide_gap",
        {"Logits": values([[0, -1000]]), "Label": _label(1)},
        expect={"Softmax": [1, 0], "Loss": 1000},
        expect_grads={"Logits": [1, -1]},
    )
    yield Case(
        "masked",
        {"Logits": values([[0, -inf]] * 2), "Label": _label(0, 1)},
        expect={"Softmax": [1, 0], "Loss": [[0], [inf]]},
        expect_grads={"Logits": [[0, 0], [1, -1]]},
    )
    yield Case(
        "masked_soft",
        {"Logits": values([[0, -inf]]), "Label": values([[1, 0]])},
        _SOFT,
        expect={"Softmax": [1, 0], "Loss": 0},
        expect_grads={"Logits": 0},
    )
    yield Case(
        "ignored_undefined_row",
        {"Logits": values([[-inf, -inf]]), "Label": _label(-100)},
        expect={"Softmax": nan, "Loss": 0},
        expect_grads={"Logits": 0},
    )
    yield Case(
        "nan",
        {"Logits": values([[0, nan], [nan, 0]]), "Label": _label(0, 1)},
        grad=False,
        expect={"Softmax": nan, "Loss": nan},
    )
    yield Case(
        "at_the_limit",
        {"Logits": _of_largest(1, -1), "Label": _label(0)},
        expect={"Softmax": [1, 0], "Loss": 0},
        expect_grads={"Logits": 0},
    )
    yield Case(
        "gap_overflows_half",
        {"Logits": values([[60000, -60000]]), "Label": values([[0.75, 0.25]])},
        _SOFT,
        (FLOAT16, FLOAT32, FLOAT64),
        grad=False,
        expect={"Softmax": [1, 0], "Loss": 30000},
    )
    yield Case(
        "past_32_bits",
        {"Logits": full((2097153, 1024), 0), "Label": full((2097153, 1), 7, INT64)},
        dtypes=(FLOAT16,),
        grad=False,
        expect={"Softmax": 1 / 1024, "Loss": np.log(1024)},
        huge=True,
    )
