"""Restates a call of one of Paddle's operators as a call of ours, or skips it with the reason."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optest.frontends.op_test import Names, as_names
from optest.frontends.operators.call import Skipped
from optest.model.rounding import round_to
from optest_kernels.core import registry
from optest_kernels.core.dtypes import BFLOAT16, FLOAT32, Array, DType
from optest_kernels.core.op import Op

from . import translate

_OTHER_NAMES = {"depthwise_conv2d": "conv2d", "mean_all": "mean", "matmul": "matmul_v2"}
# Attributes that choose or tune one of Paddle's kernels, and never change the result.
_HINTS = frozenset(
    {"use_xpu", "use_cuda", "use_quantizer", "mkldnn_data_type", "onednn_data_type", "is_test"}
    | {"workspace_size_MB", "fuse_alpha", "fuse_beta", "norm_type"}
)
# Attributes that, when set, fuse something into the operator.
_FUSIONS = frozenset(
    {"fuse_relu_before_depthwise_conv", "fuse_relu", "fuse_with_relu", "fuse_activation"}
    | {"fuse_bias", "fuse_residual_connection", "force_fp32_output", "use_addto"}
)
# Input slots that hold one number, which replaces the attribute.
_ATTRIBUTE_SLOTS = {"ScaleTensor": "scale", "MomentumTensor": "momentum"}
_RELU6_LIMIT = 6


@dataclass
class Restated:
    """What a test says. The rules below edit it until it is in optest's terms."""

    op_type: str
    inputs: dict[str, Any]
    attrs: dict[str, Any]
    outputs: dict[str, Any]
    slots_by_name: dict[str, str] = field(default_factory=dict)  # of the tensors in a list
    alpha: float = 1  # Paddle's result is this multiple of our kernel's

    @property
    def op(self) -> Op:
        return operator(self.op_type)

    def slots(self, names: Names | None) -> list[str]:
        """The input slots that a test means; it calls the tensors in a list by their names."""
        return [self.slots_by_name.get(name, name) for name in as_names(names)]

    def expected_gradients(self, names: Names, given: Sequence[Array]) -> list[Array]:
        """What our kernel must give. A test's gradient may differ by axes of size 1."""
        wanted = list(map(self.unscaled, given))
        for position, slot in enumerate(self.slots(names)[: len(wanted)]):
            x = self.inputs.get(slot)
            if x is not None and x.squeeze().shape == wanted[position].squeeze().shape:
                wanted[position] = wanted[position].reshape(x.shape)
        return wanted

    def unscaled(self, expected: Array) -> Array:
        return _times(expected, 1 / self.alpha)

    def scaled(self, result: Array) -> Array:
        return _times(result, self.alpha)


def our_name(op_type: str) -> str:
    return _OTHER_NAMES.get(op_type, op_type)


def operator(op_type: str) -> Op:
    try:
        return registry.op(our_name(op_type))
    except ValueError:
        raise Skipped(f"optest has no operator {op_type!r}") from None


def restate(
    op_type: str,
    inputs: Mapping[str, Any] | None,
    attrs: Mapping[str, Any] | None,
    outputs: Mapping[str, Any] | None,
    half: Callable[[Any], DType] = lambda declared: BFLOAT16,
) -> Restated:
    """`half` gives the dtype that uint16 data stands for, given `in_dtype` or `out_dtype`."""
    call = Restated(op_type, dict(inputs or {}), translate.attributes(attrs), dict(outputs or {}))
    if call.op.variadic:
        _number_the_list(call)
    call.inputs = translate.slots(call.inputs, half(call.attrs.get("in_dtype")))
    call.outputs = translate.slots(call.outputs, half(call.attrs.get("out_dtype")))
    _require_our_dtypes(call)
    for slot, name in _ATTRIBUTE_SLOTS.items():
        if slot in call.inputs and name in call.op.attributes:
            call.attrs[name] = call.inputs.pop(slot).item()
    if rule := _RULES.get(op_type):
        rule(call)
    _drop_paddles_switches(call)
    return call


def _number_the_list(call: Restated) -> None:
    for position, (name, value) in enumerate(call.inputs.pop("X", ())):
        call.slots_by_name[name] = f"X{position}"
        call.inputs[f"X{position}"] = value


def _require_our_dtypes(call: Restated) -> None:
    named = [call.attrs.get(name) for name in translate.DTYPE_ATTRIBUTES]
    held = [x.dtype for x in call.inputs.values() if x is not None]
    if any(map(translate.is_foreign, named + held)):
        raise Skipped(f"{call.op.name} takes no complex or 8-bit floating data")


def _drop_paddles_switches(call: Restated) -> None:
    op = call.op
    for name in sorted(_FUSIONS - set(op.attributes)):
        if value := call.attrs.pop(name, None):
            raise Skipped(f"{name}={value!r} asks for a fusion that {op.name} does not have")
    for name, only in op.fixed_flags.items():
        if call.attrs.get(name, only) != only:
            raise Skipped(f"{op.name} has only {name}={only}")
    for name in _HINTS - set(op.attributes):
        call.attrs.pop(name, None)


def _convolution(call: Restated) -> None:
    inputs, attrs = call.inputs, call.attrs
    # The operator fuses whichever of these inputs it is given.
    attrs.pop("fuse_bias", None)
    if not attrs.pop("fuse_residual_connection", True):
        inputs.pop("ResidualData", None)
    activation = attrs.get("fuse_activation")
    if activation == "relu" or (activation == "relu6" and attrs.get("fuse_beta") == _RELU6_LIMIT):
        attrs["activation"] = attrs.pop("fuse_activation")
    if "activation" in attrs or {"Bias", "ResidualData"} & set(inputs):
        call.op_type = "fused_conv2d"
    # Paddle's oneDNN kernel converts a float32 filter to the input's bfloat16 itself.
    dtypes = [inputs[slot].dtype for slot in ("Input", "Filter") if slot in inputs]
    if dtypes == [BFLOAT16, FLOAT32]:
        inputs["Filter"] = inputs["Filter"].astype(BFLOAT16)


def _older_matmul(call: Restated) -> None:
    # matmul_v2 never transposes a vector, so one that must be transposed becomes a matrix.
    for slot, vector_shape in ("X", (1, -1)), ("Y", (-1, 1)):
        transposed = call.attrs.pop(f"transpose_{slot}", False)
        call.attrs[f"trans_{slot.lower()}"] = transposed
        if transposed and slot in call.inputs and call.inputs[slot].ndim == 1:
            call.inputs[slot] = call.inputs[slot].reshape(vector_shape)
    call.alpha = call.attrs.pop("alpha", 1)
    if call.alpha == 0:
        raise Skipped("with alpha=0 the result says nothing about the product")
    call.outputs = {slot: call.unscaled(y) for slot, y in call.outputs.items()}


def _batch_norm(call: Restated) -> None:
    if call.attrs.pop("trainable_statistics", False):  # it overrides is_test, and does no more
        call.attrs["is_test"] = False
    call.outputs.pop("ReserveSpace", None)  # cuDNN's scratch memory


def _reduction(call: Restated) -> None:
    call.attrs.pop("in_dtype", None)
    wanted, x = call.attrs.pop("out_dtype", None), call.inputs.get("X")
    if wanted is not None and x is not None and wanted != x.dtype:
        raise Skipped(f"out_dtype={wanted} asks for a cast that {call.op.name} does not have")


_RULES = {
    **dict.fromkeys(("conv2d", "depthwise_conv2d", "fused_conv2d"), _convolution),
    **dict.fromkeys(("reduce_mean", "reduce_sum"), _reduction),
    "batch_norm": _batch_norm,
    "matmul": _older_matmul,
}


def _times(array: Array, factor: float) -> Array:
    return array if factor == 1 else round_to(array.astype(np.float64) * factor, array.dtype)
