"""Paddle's OpTest, with its signatures and habits, on top of optest's."""

import copy
import functools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from optest.frontends import op_test as case
from optest.frontends.operators.call import OperatorCall, Skipped
from optest.frontends.operators.pins import flagged_library
from optest_kernels.core import registry
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, Array, DType
from optest_kernels.core.errors import unknown_name

from . import core, expected, helpers, operators, translate

__unittest = True  # keeps this module's frames out of tracebacks

# Keywords that choose among Paddle's execution modes. There is one mode here.
_MODES = frozenset(
    {"check_dygraph", "check_eager", "check_prim", "check_prim_pir", "only_check_prim"}
    | {"check_pir", "check_new_ir", "check_pir_onednn", "check_cinn", "check_auto_parallel"}
    | {"check_symbol_infer", "inplace_atol", "numeric_place"}
)
# Paddle raises any tolerance that a 16-bit test passes to this, and its files rely on that.
_TOLERANCE_FLOORS = {FLOAT16: 1e-3, BFLOAT16: 1e-2}


class OpTest(case.OpTest):
    """The test's own `setUp` calls its hooks, and its data decides the variant's dtype."""

    use_xpu = _cpu_only = False
    check_prim = check_prim_pir = check_pir_onednn = False  # files read these without setting them

    def check_output(
        self,
        atol: float | None = None,
        rtol: float | None = None,
        no_check_set: case.Names | None = None,
        equal_nan: bool = False,
        *_: Any,
        **modes: Any,
    ) -> None:
        _require_known(modes)
        op_call, given = self._op_call(), self._given_outputs(no_check_set)
        limits: tuple[float | None, float | None] = None, None
        if atol or rtol:
            floor = _tolerance_floor(op_call)
            limits = max(atol or 0, floor), max(rtol or 0, floor, expected.DEFAULT_TOLERANCE)
        case.OpTest.check_output(self, *limits, no_check_set)
        if given and op_call.op.reference:
            expected.require_agreement(op_call, given, atol, rtol)

    def check_grad(
        self,
        inputs_to_check: case.Names,
        output_names: case.Names,
        no_grad_set: case.Names | None = None,
        numeric_grad_delta: float | None = None,
        in_place: bool = False,
        max_relative_error: float | None = None,
        user_defined_grads: Sequence[Array] | None = None,
        user_defined_grad_outputs: Array | Sequence[Array] | None = None,
        *_: Any,
        atol: float | None = None,
        **modes: Any,
    ) -> None:
        _require_known(modes)
        op_call, call = self._op_call(), self._restated()
        check = functools.partial(
            case.OpTest.check_grad,
            self,
            call.slots(inputs_to_check),
            output_names,
            call.slots(no_grad_set),
            user_defined_grad_outputs=self._arrays(user_defined_grad_outputs),
        )
        if max_relative_error is not None:
            max_relative_error = max(max_relative_error, _tolerance_floor(op_call))
        if user_defined_grads is None or op_call.op.reference:
            check(max_relative_error=max_relative_error)
        if user_defined_grads is not None:
            limit = expected.gradient_limit(op_call, max_relative_error)
            grads = self._arrays(user_defined_grads) or []
            wanted = call.expected_gradients(inputs_to_check, grads)
            check(max_relative_error=limit, user_defined_grads=wanted)

    def check_output_with_place(self, place: Any, *args: Any, **kwargs: Any) -> None:
        if self._runs_on(place):
            OpTest.check_output(self, *args, **kwargs)

    def check_grad_with_place(self, place: Any, *args: Any, **kwargs: Any) -> None:
        if self._runs_on(place):
            OpTest.check_grad(self, *args, **kwargs)

    def check_inplace_output_with_place(
        self, place: Any, no_check_set: case.Names | None = None, inplace_atol: float | None = None
    ) -> None:
        OpTest.check_output_with_place(self, place, no_check_set=no_check_set)

    def check_output_customized(
        self, checker: Callable[[list[Array]], object], custom_place: Any = None, **modes: Any
    ) -> None:
        """As in Paddle, the outputs arrive sorted by length, and bfloat16 as uint16."""
        _require_known(modes)
        checker(sorted(self.calc_output(), key=lambda output: output.shape[:1]))

    def check_output_with_place_customized(
        self, checker: Callable[[list[Array]], object], place: Any, **modes: Any
    ) -> None:
        if self._runs_on(place):
            OpTest.check_output_customized(self, checker, **modes)

    def calc_output(self, place: Any = None) -> list[Array]:
        if place is not None and not self._runs_on(place):
            self._reached_no_kernel()
        outputs: list[Array] = []
        case.OpTest.check_output_customized(self, outputs.extend)
        outputs = [self._restated().scaled(y) for y in outputs]
        return [y.view(np.uint16) if y.dtype == BFLOAT16 else y for y in outputs]

    def check_compile_vs_runtime(self, fetch_list: Any, fetch_outs: Any) -> None:
        """Every output check already compares the planned shapes with those computed."""

    @staticmethod
    def np_dtype_to_base_dtype(input: Array) -> Array:
        return input

    np_dtype_to_fluid_dtype = np_dtype_to_base_dtype

    def is_float16_op(self) -> bool:
        return bool(self._declared_dtype() == FLOAT16)

    def is_bfloat16_op(self) -> bool:
        attrs = {**vars(self), **(self.attrs or {})}
        tagged = "bfloat16" in (attrs.get("mkldnn_data_type"), attrs.get("onednn_data_type"))
        return tagged or bool(self._declared_dtype() == BFLOAT16)

    def is_onednn_op(self) -> bool:
        return self._is_flagged("use_mkldnn") or self._is_flagged("use_onednn")

    is_mkldnn_op = is_onednn_op

    def is_xpu_op(self) -> bool:
        return self._is_flagged("use_xpu")

    def _get_places(self) -> list[Any]:
        return helpers.get_places()

    def _check_grad_helper(self) -> None:
        """Paddle notes here, for its class teardown rules, that a gradient was checked."""

    def _prepare(self, seed: int) -> None:
        # Collection rehearses setUp, which in a class that can only skip may build gigabytes.
        if getattr(self, "__unittest_skip__", False):
            raise Skipped(getattr(self, "__unittest_skip_why__", ""))
        self.addCleanup(random.setstate, random.getstate())
        random.seed(seed)
        super()._prepare(seed)

    def _call_hooks(self) -> None:
        vars(self).pop("dtype", None)  # the file names its dtype itself, or leaves it to the data

    def _declared(self) -> "OpTest":
        test = copy.copy(self)
        test.dtype = None
        if self.is_xpu_op() or self._cpu_only:
            test.place = "cpu" if self._cpu_only else "xpu"
        elif self.place not in (None, *registry.place_names()):
            test.place = core.place_name(self.place)
        if flagged_library(self) == "cudnn" and core.is_cuda_emulated():
            # cuDNN cannot be emulated, so our own CUDA kernels take the case, under their own name.
            test.place, test.library = "cuda_emulated", "plain"
        call = self._restated()
        test.op_type, test.attrs = call.op.name, call.attrs
        test.inputs, test.outputs = call.inputs, call.outputs
        return test

    def _restated(self) -> operators.Restated:
        if not isinstance(self.op_type, str):
            raise Skipped("setUp names no operator in self.op_type")
        return operators.restate(self.op_type, self.inputs, self.attrs, self.outputs, self._half)

    def _op_call(self) -> OperatorCall:
        call = self._restated()
        return OperatorCall.of(call.op, self._current_variant(), call.inputs, call.attrs)

    def _expected_outputs(self) -> Mapping[str, Any]:
        """They are the oracle only where there is no reference; else `check_output` takes them."""
        return {} if self._restated().op.reference else self._given_outputs(None)

    def _given_outputs(self, unchecked: case.Names | None) -> dict[str, Array]:
        left_out, outputs = case.as_names(unchecked), self._restated().outputs
        return {slot: y for slot, y in outputs.items() if slot not in left_out and y is not None}

    def _reached_no_kernel(self) -> None:
        """Paddle's files return early where they have nothing to check, which is no pass."""
        raise Skipped(self._refusal or "no kernel ran: the test returned without making a check")

    def _runs_on(self, place: Any) -> bool:
        return super()._runs_on(core.place_name(place))

    def _is_flagged(self, flag: str) -> bool:
        return bool(getattr(self, flag) or (self.attrs or {}).get(flag))

    def _declared_dtype(self) -> DType | None:
        if self.dtype is not None:
            return None if translate.is_foreign(self.dtype) else translate.dtype(self.dtype)
        first = next(iter((self.inputs or {}).values()), None)
        first = first[:1] if isinstance(first, list) else first
        return None if first is None else translate.array(first, BFLOAT16).dtype

    def _half(self, declared: Any = None) -> DType:
        """What uint16 stands for: bfloat16 today, but float16 in the files of 2018."""
        if declared is not None:
            return FLOAT16 if declared is FLOAT16 else BFLOAT16
        outputs = translate.slots(self.outputs or {}, BFLOAT16)
        says_float16 = any(y is not None and y.dtype == FLOAT16 for y in outputs.values())
        return FLOAT16 if says_float16 or self.is_float16_op() else BFLOAT16

    def _arrays(self, given: Array | Sequence[Array] | None) -> list[Array] | None:
        if given is None:
            return None
        values = given if isinstance(given, list | tuple) else [given]
        return [translate.array(value, self._half()) for value in values]


def _require_known(modes: Mapping[str, Any]) -> None:
    for name in modes:
        if name not in _MODES:
            known = {*_MODES, "atol", "rtol", "no_check_set", "no_grad_set", "max_relative_error"}
            raise TypeError(unknown_name("keyword", name, known))


def _tolerance_floor(op_call: OperatorCall) -> float:
    outputs = op_call.call.plan.outputs if op_call.call.plan else ()
    dtypes = [op_call.variant.dtype, *(output.dtype for output in outputs)]
    return max(_TOLERANCE_FLOORS.get(dtype, 0) for dtype in dtypes)
