"""The conformance cases of pool2d."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf, nan
from typing import Any

import ml_dtypes
import numpy as np

from ...core.cases import Case, full, normal, uniform, values
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS, INT32, INT64, Array, DType, Shape

_UNEQUAL = {"ksize": (3, 4), "strides": (2, 3), "paddings": (1, 2, 3, 0)}
_FAR = 2**40
_FORMS = [("max", "NCHW"), ("max", "NHWC"), ("avg", "NHWC"), ("avg", "NCHW")]
# (input as NCHW, attributes)
_GEOMETRIES: dict[str, tuple[Shape, dict[str, Any]]] = {
    "3x3": ((2, 2, 5, 7), {"ksize": 3, "strides": 2, "paddings": 1}),
    "2x2_wide": ((1, 41, 4, 35), {"ksize": 2, "strides": 2}),  # whole vectors and a tail, both ways
    "overlapping": ((1, 7, 5, 17), {"ksize": (2, 3), "paddings": (0, 1)}),
    "unequal": ((1, 3, 5, 8), _UNEQUAL),
    "padding_counted": ((1, 3, 7, 8), {**_UNEQUAL, "exclusive": False}),
    "ceil": ((1, 2, 7, 9), {**_UNEQUAL, "ceil_mode": True, "exclusive": False}),
    "same": ((1, 2, 6, 7), {"ksize": (3, 4), "strides": 2, "padding_algorithm": "SAME"}),
    "valid": ((1, 2, 5, 6), {"ksize": (2, 3), "paddings": 1, "padding_algorithm": "VALID"}),
    "gaps": ((1, 2, 9, 10), {"ksize": (1, 2), "strides": (3, 5)}),
    "global": ((2, 9, 5, 7), {"ksize": 1, "paddings": 3, "global_pooling": True}),
    "adaptive": ((1, 3, 7, 20), {"ksize": (3, 6), "adaptive": True}),
    "adaptive_even": ((1, 2, 6, 8), {"ksize": (2, 4), "adaptive": True}),
    "adaptive_enlarging": ((1, 2, 2, 3), {"ksize": (5, 4), "adaptive": True}),
    "one_element": ((1, 1, 1, 1), {"ksize": 3, "paddings": 1}),
    "far_stride": ((1, 2, 3, 4), {"ksize": 2, "strides": _FAR}),
    "far_padding": ((1, 2, 3, 4), {"ksize": _FAR + 2, "strides": _FAR, "paddings": _FAR}),
    "empty_batch": ((0, 2, 4, 4), {"ksize": 2}),
    "no_channels": ((2, 0, 4, 4), {"ksize": 2}),
    # Uneven, but with as many windows as even padding gives, so that cuDNN takes it too.
    "oblong": ((1, 3, 6, 8), {**_UNEQUAL, "paddings": (1, 0, 2, 1)}),
}
# These take different paths in most kernels. The others run once as a maximum and once as an
# average, in opposite layouts.
_IN_EVERY_FORM = ("3x3", "2x2_wide", "unequal", "global", "adaptive", "oblong")
_PROBED = ("max_3x3_nchw", "max_oblong_nhwc", "avg_oblong_nchw", "avg_oblong_nhwc")


def pool2d() -> Iterator[Case]:
    for number, (geometry, (sizes, attrs)) in enumerate(_GEOMETRIES.items()):
        for form, (kind, layout) in enumerate(_FORMS):
            if geometry in _IN_EVERY_FORM or form % 2 == number % 2:
                name = f"{kind}_{geometry}_{layout.lower()}"
                shape = tuple(sizes["NCHW".index(axis)] for axis in layout)
                # All negative, so that padding which is taken for data wins.
                x = uniform(shape, -4, -1) if kind == "max" else normal(shape)
                chosen = {**attrs, "pooling_type": kind, "data_format": layout}
                yield Case(name, {"X": x}, chosen, probed=name in _PROBED)
    yield from _edges()
    yield from _special_values()
    yield from _long_sums()


def max_pool2d_with_index() -> Iterator[Case]:
    """The maxima among pool2d's cases. Their known answers lack a mask, so are dropped."""
    for case in pool2d():
        attrs = dict(case.attrs)
        if attrs.pop("pooling_type") == "max" and not case.huge:
            attrs.pop("exclusive", None)
            yield replace(case, name=case.name.removeprefix("max_"), attrs=attrs, expect=None)


def max_pool2d_backward() -> Iterator[Case]:
    for name, shape, size, layout, dtype in [
        ("planes", (2, 3, 4, 5), (5, 7), "NCHW", INT32),
        ("pixels", (2, 4, 5, 3), (7, 5), "NHWC", INT64),
        ("empty_batch", (0, 3, 4, 5), (5, 7), "NCHW", INT32),
        ("no_windows", (2, 0, 5, 3), (2, 3), "NHWC", INT32),
    ]:
        inputs = {"OutGrad": normal(shape), "Mask": uniform(shape, 0, size[0] * size[1], dtype)}
        yield Case(name, inputs, {"input_size": size, "data_format": layout}, probed=0 not in shape)
    # A sum of ones stalls at 2048 in float16. The longer one is the first to be added in float64.
    for count, value in (2064, 1), (2**16 + 2**9, 2**-9):
        shape = (1, 1, 1, count)
        inputs = {"OutGrad": full(shape, value), "Mask": full(shape, 0, INT32)}
        yield Case(f"sum_of_{count}", inputs, {"input_size": 1}, expect={"XGrad": count * value})


def _row(
    name: str, kind: str, x: list[float], out: list[float], grad: list[float], **attrs: Any
) -> Case:
    """One row with its known answers; the window, stride and padding apply along it."""
    chosen = {
        **attrs,
        "pooling_type": kind,
        "ksize": (1, attrs["ksize"]),
        "strides": (1, attrs.get("strides", 1)),
        "paddings": (0, 0, *attrs.get("paddings", (0, 0))),
    }
    inputs = {"X": values(x, (1, 1, 1, len(x)))}
    return Case(name, inputs, chosen, expect={"Out": out}, expect_grads={"X": grad})


def _edges() -> Iterator[Case]:
    ceil: dict[str, Any] = {"strides": 2, "ceil_mode": True}
    counted: dict[str, Any] = {"exclusive": False}
    yield _row("ceil_drops_empty_window", "max", [1, 2], [1], [1, 0], ksize=1, **ceil)
    yield _row(
        "ceil_drops_window_in_padding", "max", [1, 2, 3], [1, 3], [1, 0, 1],
        ksize=2, paddings=(1, 1), **ceil,
    )  # fmt: skip
    yield _row(
        "overhang_not_counted", "avg", [1, 2, 3], [1.5, 3], [0.5, 0.5, 1],
        ksize=2, **ceil, **counted,
    )  # fmt: skip
    yield _row(
        "far_side_padding_counted", "avg", [2, 4], [3, 2], [0.5, 1],
        ksize=2, paddings=(0, 1), **counted,
    )  # fmt: skip
    yield _row(
        "adaptive_windows", "max", [1, 2, 3, 4, 5], [2, 4, 5], [0, 1, 0, 1, 1],
        ksize=3, adaptive=True,
    )  # fmt: skip
    yield _row("first_maximum", "max", [2, 2, 2], [2, 2], [1, 1, 0], ksize=2)
    for layout, shape in ("NCHW", (1, 1, 2, 2)), ("NHWC", (1, 2, 2, 1)):
        attrs = {"ksize": 2, "pooling_type": "max", "data_format": layout}
        first = np.reshape([0, 1, 0, 0], shape)
        x = {"X": values([0, 1, 1, 0], shape)}
        name = f"tie_in_row_major_order_{layout.lower()}"
        yield Case(name, x, attrs, expect={"Out": 1}, expect_grads={"X": first})


def _special_values() -> Iterator[Case]:
    yield _row("nan_first", "max", [nan, 1], [nan], [1, 0], ksize=2)
    yield _row("nan_last", "max", [1, nan], [nan], [0, 1], ksize=2)
    yield _row("all_nan", "max", [nan, nan], [nan], [1, 0], ksize=2)
    yield _row("all_minus_infinity", "max", [-inf, -inf], [-inf], [1, 0], ksize=2)
    yield _row("padded_minus_infinity", "max", [-inf], [-inf] * 2, [2], ksize=2, paddings=(1, 1))
    yield _row("infinite_average", "avg", [1, inf, -inf], [inf, nan], [0.5, 1, 0.5], ksize=2)
    for dtype in FLOATS:
        largest = float(ml_dtypes.finfo(dtype).max)
        for kind, value in ("max", -largest), ("avg", largest):
            x, attrs = full((1, 2, 4, 4), value), {"ksize": 2, "pooling_type": kind}
            name = f"{kind}_at_{dtype}_limit"
            yield Case(name, {"X": x}, attrs, (dtype,), grad=False, expect={"Out": value})


def _long_sums() -> Iterator[Case]:
    """Past where a sum of ones stalls: 256 in bfloat16, 2048 in float16, 2**24 in float32."""
    for layout, shape in ("NCHW", (1, 2, 64, 65)), ("NHWC", (1, 64, 65, 2)):
        attrs = {"ksize": 64, "pooling_type": "avg", "data_format": layout}
        yield Case(f"long_sum_{layout.lower()}", {"X": full(shape, 1)}, attrs, expect={"Out": 1})
    longest = {"X": normal((1, 1, 256, 256), mean=1)}  # the most that oneDNN is left to add
    attrs = {"ksize": 256, "pooling_type": "avg"}
    yield Case("longest_onednn_sum", longest, attrs, (FLOAT32,), grad=False, large=True)
    whole = {"ksize": 1, "global_pooling": True, "pooling_type": "avg"}
    ones = {"X": full((1, 1, 2**13, 2**12), 1)}
    yield Case("longest_sum", ones, whole, (FLOAT32,), grad=False, expect={"Out": 1}, large=True)
    attrs = {"ksize": (1, 258), "paddings": (0, 257), "pooling_type": "max"}
    one = {"X": full((1, 1, 1, 1), 1)}
    yield Case(
        "long_gradient_sum", one, attrs, (BFLOAT16,), expect={"Out": 1}, expect_grads={"X": 258}
    )

    numbers = np.arange(33).reshape(1, 33, 1, 1)

    def numbered_planes(_: np.random.Generator, dtype: DType) -> Array:
        return np.broadcast_to(numbers.astype(dtype), (1, 33, 2**13, 2**13)).copy()

    attrs = {"ksize": 8, "strides": 8, "pooling_type": "max"}
    planes = {"X": numbered_planes}
    yield Case("huge", planes, attrs, (FLOAT16,), grad=False, expect={"Out": numbers}, huge=True)
