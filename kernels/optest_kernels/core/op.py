"""An operator: its slots, attributes and shape rules, whichever kernel computes it."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from .attributes import REQUIRED, Attribute
from .cases import Case, Workload
from .dtypes import DType, Spec, is_floating
from .errors import UnknownKeywordError, unknown_name

# Paddle's tuning hints: accepted by every operator, and never change what is computed.
TUNING_HINTS = frozenset({"exhaustive_search", "numeric_stable_mode"})


@dataclass(frozen=True)
class Plan:
    """What a kernel needs to know of a valid call. An operator adds its geometry by subclassing."""

    outputs: tuple[Spec, ...]


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]
    # (*input specs, **attributes) -> Plan; raises for a bad call. A user's operator has none.
    plan: Callable[..., Plan] | None = None
    # (plan, *inputs); raises for what only the data shows, such as a label out of range.
    check_values: Callable[..., None] | None = None
    # Paddle's switches that we have in one position only; they never reach a kernel.
    fixed_flags: Mapping[str, bool] = field(default_factory=dict)
    optional_inputs: frozenset[str] = frozenset()
    variadic: bool = False  # takes one or more inputs, in the slots X0, X1 and so on
    sized_from: "Op | None" = None  # the registered operator, in a copy from `with_input_count`
    wrt: tuple[str, ...] | None = None  # differentiable inputs; None means the floating ones
    grad_outputs: tuple[str, ...] | None = None  # what grad_out belongs to; None means all
    dtype_attribute: str | None = None  # gives the variant's dtype, in place of the first input
    exact: bool = False  # outputs are bit-equal to the reference rounded once
    in_place: bool | tuple[str, ...] = False  # inputs (True: all) that may be exactly `out`
    default_library: Mapping[str, str] = field(default_factory=dict)  # by place; else "plain"
    package: str | None = None  # holds reference.py, cases.py, bench.py and the kernels
    given_reference: Callable[..., Any] | None = None
    # For the checker alone: what a user declared of inputs and attributes, by their names.
    wrappers: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def reference(self) -> Callable[..., Any] | None:
        """(*inputs with floats widened to float64, **attributes) -> an array or a tuple."""
        return self.given_reference or self._shipped("reference")

    @cached_property
    def cases(self) -> tuple[Case, ...]:
        make = self._shipped("cases")
        return tuple(make()) if make else ()

    @cached_property
    def workloads(self) -> tuple[Workload, ...]:
        make = self._shipped("bench")
        return tuple(make()) if make else ()

    def _shipped(self, module: str) -> Callable[..., Any] | None:
        path = f"{self.package}.{module}"
        if self.package is None or importlib.util.find_spec(path) is None:
            return None
        return getattr(importlib.import_module(path), self.name, None)

    def with_input_count(self, count: int) -> "Op":
        """A variadic operator with that many input slots, but at least one; any other as it is."""
        return _sized(self.sized_from or self, max(count, 1)) if self.variadic else self

    def parse_attributes(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The given attributes in their one spelling, without defaults."""
        parsed = {}
        for name, value in given.items():
            attribute = self.attributes.get(name)
            if attribute is not None:
                try:
                    parsed[name] = attribute.parse(value)
                except (TypeError, ValueError, OverflowError) as error:
                    kind = TypeError if isinstance(error, TypeError) else ValueError
                    raise kind(f"{self.name}: {name}={value!r:.200}: {error}") from None
            elif name in self.fixed_flags:
                if value != (only := self.fixed_flags[name]):
                    raise ValueError(f"{self.name}: {name}={value!r}: only {only} is supported")
            elif name not in TUNING_HINTS:
                known = [*self.attributes, "out", "place", "library", "use_cudnn", "use_mkldnn"]
                raise UnknownKeywordError(f"{self.name}: {unknown_name('attribute', name, known)}")
        return parsed

    def with_defaults(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        whole = {name: parsed.get(name, each.default) for name, each in self.attributes.items()}
        if missing := [name for name, value in whole.items() if value is REQUIRED]:
            raise TypeError(f"{self.name}: missing attribute {', '.join(missing)}")
        return whole

    def slot_positions(self, kind: str, names: Sequence[str]) -> tuple[int, ...]:
        """Where the named "input" or "output" slots stand."""
        slots = self.inputs if kind == "input" else self.outputs
        for name in names:
            if name not in slots:
                text = unknown_name(f"{kind} slot", name, slots)
                raise UnknownKeywordError(f"{self.name}: {text}")
        return tuple(slots.index(name) for name in names)

    def variant_dtype(self, first_input: DType, attrs: Mapping[str, Any]) -> DType:
        return first_input if self.dtype_attribute is None else attrs[self.dtype_attribute]

    def differentiable_inputs(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        """Positions of the inputs, given as arrays or specs, that get a gradient."""
        return tuple(
            position
            for position, (slot, x) in enumerate(zip(self.inputs, inputs, strict=True))
            if x is not None and is_floating(x.dtype) and (self.wrt is None or slot in self.wrt)
        )

    @property
    def differentiable_outputs(self) -> tuple[int, ...]:
        return self.slot_positions("output", self.grad_outputs or self.outputs)


@cache  # validated calls are remembered by the identity of their operator
def _sized(op: Op, count: int) -> Op:
    return replace(op, inputs=tuple(f"X{position}" for position in range(count)), sized_from=op)
