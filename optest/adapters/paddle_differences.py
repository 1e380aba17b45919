"""Where the CPU kernels of Paddle 3.3.1 depart from our operators' rules."""

from dataclasses import dataclass

from optest.frontends.registration import known_difference
from optest_kernels.core.contract import Contract
from optest_kernels.core.dtypes import FLOAT64, DType


@dataclass(frozen=True)
class _Difference:
    """Cases and dtypes are names separated by spaces."""

    reason: str
    outputs: str = ""  # the cases whose output differs
    gradients: str = ""
    both: str = ""
    dtypes: str = ""  # all, if empty


_STALLS = "a float32 sum stops growing at 2**24"
_ROUNDS_TWICE = "it rounds to float32 first, and then again to 16 bits"
_SIXTEEN_BIT = "it rounds each step to 16 bits"

_DIFFERENCES = {
    "cast": [
        _Difference(
            "a float outside the integer's range, or NaN, gives whatever the CPU does",
            "to_int8 to_int16 to_int32 to_int64 to_uint8 truncates",
            dtypes="float64 float32 float16 bfloat16",
        ),
        _Difference(
            _ROUNDS_TWICE,
            "every_*float16_tie gradient_from_float16 one_rounding to_*float16",
            dtypes="float64",
        ),
        _Difference(_ROUNDS_TWICE, "one_rounding_of_integers to_bfloat16", dtypes="int64"),
    ],
    "conv2d": [
        _Difference("SAME padding resets the dilation to 1", both="same_dilated_*"),
        _Difference("it refuses a bank of no filters", both="no_filters_*"),
        _Difference("no input channels give no output channels", both="no_input_channels_*"),
    ],
    "elementwise_add": [_Difference(_STALLS, gradients="longest_outer_sum", dtypes="float32")],
    "matmul_v2": [
        _Difference(
            "its gradient raises where batch axes broadcast unevenly, or against a vector",
            gradients="both_broadcast vector_left vector_right",
        ),
        _Difference(_STALLS, gradients="gradient_over_16842752_rows", dtypes="float32"),
    ],
    "pool2d": [
        _Difference(
            "ceil_mode keeps a last window that starts beyond the input",
            both="???_ceil_* ceil_drops_*",
        ),
        _Difference(
            "adaptive max pooling takes the wrong windows", both="max_adaptive_* adaptive_windows"
        ),
        _Difference(
            "the divisor counts the far side's padding as if it were the near side's",
            both="far_side_padding_counted",
        ),
        _Difference(
            "a maximum can skip NaN, and NaN takes no gradient",
            outputs="nan_first",
            gradients="nan_first nan_last all_nan",
        ),
        _Difference(
            "a maximum starts from the lowest float32",
            both="*_minus_infinity max_at_float64_limit",
            dtypes="float64 float32",
        ),
        _Difference(_STALLS, "longest_sum"),
    ],
    "reduce_mean": [
        _Difference(
            "integers are averaged in float32",
            "at_int??_maximum channels last_axis middle_axis",
            dtypes="int32 int64",
        ),
        _Difference(_STALLS, "longest_sum_along_?", dtypes="float32"),
    ],
    "relu": [_Difference("NaN becomes 0", "feature_map nan special")],
    "scale": [
        _Difference(_SIXTEEN_BIT, "product_overflows sum_overflows", dtypes="float16"),
        _Difference(_SIXTEEN_BIT, "rounded_once", dtypes="bfloat16"),
    ],
    "softmax": [_Difference("shifted logits are floored at -64", "at_the_limit masked masked_*")],
}


def declare() -> None:
    for op, differences in _DIFFERENCES.items():
        for each in differences:
            for cases, backward in (each.outputs, False), (each.gradients, True), (each.both, None):
                known_difference(
                    op,
                    library="paddle",
                    reason=each.reason,
                    cases=cases.split(),
                    dtypes=each.dtypes.split() or None,
                    backward=backward,
                )


def contract(op: str, dtype: DType, *, backward: bool) -> Contract:
    """Departures that only some draws of the data show, so that no case can be expected to fail."""
    if op in ("conv2d", "matmul_v2"):
        return Contract.of(skip_probes="shapes", reason="Paddle mishandles some empty axes")
    if op in ("pool2d", "softmax") and not backward:
        reason = "Paddle swallows NaN at some positions, and has a finite floor"
        return Contract.of(skip_probes=["nan", "infinity"], reason=reason)
    if op == "pool2d" and backward and dtype == FLOAT64:
        return Contract.of(compute_dtype="float32")  # an average's 1 / size is a float32
    return Contract()
