"""The conformance cases of fused_conv2d."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.cases import Case, Maker, full, normal, values
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Shape
from ..conv2d.cases import in_both_layouts

_NHWC = {"data_format": "NHWC"}


def fused_conv2d() -> Iterator[Case]:
    for name, inputs, attrs in in_both_layouts():
        filter = inputs["Filter"]
        assert isinstance(filter, tuple)
        yield Case(name, {**inputs, "Bias": filter[:1]}, {**attrs, "activation": "relu"})
    yield from _blocks()
    yield from _known_answers()


def _slots(*inputs: Shape | Maker | None) -> dict[str, Shape | Maker]:
    slots = zip(("Input", "Filter", "Bias", "ResidualData"), inputs, strict=False)
    return {slot: source for slot, source in slots if source is not None}


def _blocks() -> Iterator[Case]:
    filter = normal((19, 5, 3, 3), std=0.5)
    for layout, x, out in (
        ("NCHW", (2, 5, 5, 7), (2, 19, 5, 7)),
        ("NHWC", (2, 5, 7, 5), (2, 5, 7, 19)),
    ):
        attrs, name = {"paddings": 1, "data_format": layout}, layout.lower()
        whole = _slots(x, filter, (19,), out)
        wide_bias = _slots(x, filter, normal((19,), dtype=FLOAT32), out)
        yield Case(f"all_steps_{name}", whole, {**attrs, "activation": "relu"}, probed=True)
        yield Case(f"relu6_{name}", whole, {**attrs, "activation": "relu6"})
        yield Case(f"residual_only_{name}", _slots(x, filter, None, out), attrs)
        yield Case(f"no_step_{name}", _slots(x, filter), attrs)
        yield Case(f"float32_bias_{name}", wide_bias, attrs, dtypes=(FLOAT16, BFLOAT16))
    deep = _slots((1, 6, 5, 70), normal((40, 70, 3, 3), std=0.1), (40,), (1, 6, 5, 40))
    yield Case("deep", deep, {"paddings": 1, "activation": "relu", **_NHWC})


def _known_answers() -> Iterator[Case]:
    def pixels(*data: float) -> Maker:
        return values(data, (1, 1, len(data), 1))

    def case(name: str, inputs: Any, activation: str, answer: Any, **fields: Any) -> Case:
        expect = {"Output": np.reshape(answer, (-1, 1))}
        return Case(name, inputs, {"activation": activation, **_NHWC}, expect=expect, **fields)

    nan, inf, one = np.nan, np.inf, pixels(1)
    # The same geometry twice, for a cache whose key leaves out the activation.
    yield case("seven_through_relu", _slots(pixels(7), one), "relu", 7)
    yield case("seven_through_relu6", _slots(pixels(7), one), "relu6", 6)
    special = _slots(pixels(nan, inf, -inf, -1), one)
    yield case("specials_through_relu", special, "relu", [nan, inf, 0, 0])
    yield case("specials_through_relu6", special, "relu6", [nan, 6, 0, 0])
    yield case("nan_bias", _slots(one, one, values([nan])), "relu", nan)
    yield case("nan_residual", _slots(pixels(1, 1), one, None, pixels(nan, -3)), "relu", [nan, 0])
    yield case("residual_before_relu", _slots(pixels(-5), one, values([1]), pixels(7)), "relu", 3)
    # Rounded after each step, 2048 + 1 + 1 stays at 2048, and 80000 - 30000 is infinite.
    steps = _slots(pixels(2048), one, values([1]), one)
    yield case("rounded_once", steps, "identity", 2050)
    back = _slots(pixels(40000), pixels(2), None, pixels(-30000))
    yield case("residual_undoes_overflow", back, "relu", 50000, dtypes=(FLOAT16,))
    long = _slots(full((1, 1, 1, 2064), 1), full((1, 2064, 1, 1), 1))
    yield case("2064_channels", long, "relu", 2064)
    many = _slots(full((2**11 + 1, 256, 256, 1), 1), full((16, 1, 1, 1), 2), full((16,), 1))
    yield case("past_32_bit_indices", many, "relu", 3, dtypes=(FLOAT16,), huge=True)
