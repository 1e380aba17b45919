"""The conformance cases of conv2d."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.cases import Case, Maker, full, normal, values
from ...core.dtypes import FLOAT16, FLOAT32, Shape

_ONE = (1, 1, 1, 1)
_UNEQUAL = {"strides": (2, 1), "paddings": (1, 2, 0, 3), "dilations": (1, 2)}
# (input as NCHW, filter, attributes), each run in both layouts.
GEOMETRIES: dict[str, tuple[Shape, Shape, dict[str, Any]]] = {
    "3x3": ((2, 5, 7, 6), (7, 5, 3, 3), {"paddings": 1}),
    "unequal": ((2, 3, 8, 7), (5, 3, 3, 2), _UNEQUAL),
    # Uneven, but with as many windows as even padding gives, so that cuDNN takes it too.
    "oblong": ((2, 3, 8, 7), (5, 3, 3, 2), {**_UNEQUAL, "paddings": (1, 0, 2, 2)}),
    "pointwise": ((2, 17, 3, 5), (33, 17, 1, 1), {}),
    "pointwise_strided": ((1, 16, 5, 6), (16, 16, 1, 1), {"strides": 2}),
    "pointwise_strided_tail": ((3, 3, 12, 20), (16, 3, 1, 1), {"strides": 2}),
    "stem": ((1, 3, 13, 11), (8, 3, 7, 7), {"strides": 2, "paddings": 3}),
    "grouped": ((2, 6, 5, 6), (9, 2, 2, 3), {"groups": 3, **_UNEQUAL}),
    "depthwise": ((2, 9, 6, 7), (9, 1, 3, 3), {"groups": 9, "paddings": 1}),
    "depthwise_doubled": ((1, 3, 6, 7), (6, 1, 3, 2), {"groups": 3, **_UNEQUAL}),
    "same_dilated": ((1, 2, 7, 8), (3, 2, 2, 3), {"padding_algorithm": "SAME", "dilations": 3}),
    "same_strided": ((1, 2, 8, 7), (3, 2, 3, 4), {"padding_algorithm": "SAME", "strides": (2, 3)}),
    "valid": ((1, 2, 5, 6), (3, 2, 3, 2), {"padding_algorithm": "VALID", "paddings": 2}),
    "windows_in_padding": ((1, 2, 2, 3), (3, 2, 2, 1), {"paddings": (3, 4, 2, 1)}),
    "unread_inputs": ((1, 2, 9, 8), (2, 2, 2, 1), {"strides": (4, 3)}),
    "one_output": ((1, 4, 3, 3), (1, 4, 3, 3), {}),
    "empty_batch": ((0, 2, 4, 4), (3, 2, 3, 3), {}),
    "no_input_channels": ((2, 0, 3, 3), (2, 0, 2, 2), {}),
    "no_filters": ((2, 2, 3, 3), (0, 2, 2, 2), {}),
    "only_padding": ((1, 2, 0, 3), (2, 2, 1, 2), {"paddings": (1, 0)}),
}
_PROBED = ("3x3_nhwc", "oblong_nchw")


def conv2d() -> Iterator[Case]:
    for name, inputs, attrs in in_both_layouts():
        yield Case(name, inputs, attrs, probed=name in _PROBED)
    yield from _known_answers()
    yield from _long_sums()


def in_both_layouts() -> Iterator[tuple[str, dict[str, Shape | Maker], dict[str, Any]]]:
    """The name, inputs and attributes of each geometry in NCHW and in NHWC."""
    for name, ((n, c, h, w), filter, attrs) in GEOMETRIES.items():
        for layout, x in ("NCHW", (n, c, h, w)), ("NHWC", (n, h, w, c)):
            yield f"{name}_{layout.lower()}", _pair(x, filter), {**attrs, "data_format": layout}


def _pair(x: Shape | Maker, filter: Shape | Maker) -> dict[str, Shape | Maker]:
    return {"Input": x, "Filter": filter}


def _row(*data: float) -> Maker:
    return values(data, (1, 1, 1, len(data)))


def _known_answers() -> Iterator[Case]:
    def expanded(_: np.random.Generator, dtype: Any) -> Any:
        return np.broadcast_to(np.ones((), dtype), (2, 1, 1, 1))

    def largest(_: np.random.Generator, dtype: Any) -> Any:
        return np.array([65504, 65504, -65504], dtype).reshape(1, 3, 1, 1)

    nan, inf = np.nan, np.inf
    yield Case("expanded_filter", _pair(full(_ONE, 1), expanded), expect={"Output": 1})
    yield Case("not_flipped", _pair(_row(1, 2, 3), _row(1, 10)), expect={"Output": [21, 32]})
    for name, inputs, answer, dtypes in [
        ("nan", _pair(_row(1, nan, 2, 3), _row(1, 0)), [nan, nan, 2], None),
        ("infinities", _pair(_row(1, inf, -inf, 2), _row(1, 1)), [inf, nan, -inf], None),
        ("partial_sum_past_the_limit", _pair(largest, full((1, 3, 1, 1), 1)), 65504, (FLOAT16,)),
        ("overflow", _pair(_row(40000), _row(2)), inf, (FLOAT16,)),
        ("no_tf32", _pair(full((1, 8, 2, 2), 1024.5), full((8, 8, 1, 1), 1)), 8196, (FLOAT32,)),
    ]:
        yield Case(name, inputs, dtypes=dtypes, grad=False, expect={"Output": answer})


def _long_sums() -> Iterator[Case]:
    # A bfloat16 sum of ones stops at 256, a float16 one at 2048 and a float32 one at 2**24.
    for images, side, dtypes in (258, 1, None), (2064, 1, None), (257, 256, (FLOAT32,)):
        count = images * side**2
        yield Case(
            f"filter_gradient_over_{count}_pixels",
            _pair(full((images, 1, side, side), 1), full(_ONE, 1)),
            dtypes=dtypes,
            expect={"Output": 1},
            expect_grads={"Input": 1, "Filter": count},
            large=side > 1,
        )
    for count in 258, 2064:
        row, column = (1, count, 1, 1), (count, 1, 1, 1)
        yield Case(f"{count}_channels", _pair(full(row, 1), full(row, 1)), expect={"Output": count})
        yield Case(
            f"input_gradient_over_{count}_filters",
            _pair(full(_ONE, 1), full(column, 1)),
            expect={"Output": 1},
            expect_grads={"Input": count, "Filter": 1},
        )
    same_sign = _pair(normal((1, 4, 4, 300), mean=1), normal((3, 300, 3, 3), mean=0.1, std=0.1))
    yield Case("same_sign", same_sign, {"paddings": 1, "data_format": "NHWC"})
    deepest = (1, 2**16, 1, 1)  # the most products that oneDNN is left to add
    yield Case(
        "longest_onednn_sum",
        _pair(normal(deepest, 1), normal(deepest, 1)),
        {},
        (FLOAT32,),
        False,
        large=True,
    )
    yield Case(
        "past_32_bit_indices",
        _pair(full((2**11 + 1, 1, 256, 256), 1), full((16, 1, 1, 1), 2)),
        dtypes=(FLOAT16,),
        grad=False,
        expect={"Output": 2},
        huge=True,
    )
