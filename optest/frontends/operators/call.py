"""One call of one variant of an operator, from which its Cases are built."""

import dataclasses
import unittest
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from optest.frontends.settings import configured
from optest.frontends.signature import Signature
from optest.model.case import Case, Function, Gradient, Search
from optest.model.trees import as_tuple, bare
from optest.model.verdict import CheckFailure
from optest.model.wrappers import OneOf, Wrapper
from optest.running.bridge import NumpyReference
from optest.running.calling import FlatForward, FlatReference, OutputTree
from optest.running.isolation import runner_for
from optest.running.library import Library, place_of
from optest.running.places import on_place
from optest.running.registered import ChosenGradients, Dispatched
from optest_kernels.core import dispatch, registry
from optest_kernels.core.call import Call, prepare
from optest_kernels.core.dtypes import Array, is_floating
from optest_kernels.core.errors import UnsupportedError
from optest_kernels.core.kernel import Kernel, Variant
from optest_kernels.core.op import Op


class Skipped(unittest.SkipTest, UnsupportedError):
    """The variant cannot run this case here: a skip to a test runner, an error to anyone else."""


@dataclass(frozen=True)
class OperatorCall:
    op: Op
    variant: Variant
    inputs: tuple[Array | None, ...]  # one per slot, as NumPy arrays
    attrs: Mapping[str, Any]  # parsed, with defaults
    given: tuple[Any, ...] = ()  # the inputs in their wrappers and their own library, if any
    choices: Mapping[str, OneOf] = field(default_factory=dict)  # by attribute

    @classmethod
    def of(
        cls, op: Op, variant: Variant, inputs: Mapping[str, Any], attrs: Mapping[str, Any]
    ) -> "OperatorCall":
        """Validate what a test gave, and that it suits the variant it will be reported under."""
        for what, given in ("inputs", inputs), ("attrs", attrs):
            if not isinstance(given, Mapping):
                raise TypeError(f"{op.name}: {what} must be a dict, not {type(given).__name__}")
        op = op.with_input_count(len(inputs))
        op.slot_positions("input", list(inputs))
        needed = [slot for slot in op.inputs if slot not in op.optional_inputs]
        if absent := [slot for slot in needed if inputs.get(slot) is None]:
            raise ValueError(f"{op.name}: the inputs lack {', '.join(absent)}")
        attrs = {k: v for k, v in attrs.items() if k not in dispatch.PREFERENCE_FLAGS}
        if op.dtype_attribute:
            attrs.setdefault(op.dtype_attribute, variant.dtype)
        choices = {k: v for k, v in attrs.items() if isinstance(v, OneOf)}
        attrs |= {name: each.choices[0] for name, each in choices.items()}
        arrays = tuple(on_host(inputs.get(slot)) for slot in op.inputs)
        call = prepare(op, arrays, attrs)
        if call.dtype != variant.dtype:
            source = op.dtype_attribute or op.inputs[0]
            raise ValueError(
                f"{op.name}: the variant is {variant}, but {source} is {call.dtype}; build it in"
                f" the variant's dtype, or pin the test to {call.dtype}"
            )
        return cls(op, variant, arrays, call.attrs, tuple(map(inputs.get, op.inputs)), choices)

    @cached_property
    def call(self) -> Call:
        return prepare(self.op, self.inputs, self.attrs)

    @cached_property
    def present(self) -> tuple[int, ...]:
        """Slot positions of the inputs that were given; the checker sees only those."""
        return tuple(position for position, x in enumerate(self.inputs) if x is not None)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(self.inputs[position] for position in self.present)

    def with_arrays(self, arrays: Sequence[Array]) -> "OperatorCall":
        return dataclasses.replace(self, inputs=self._by_slot(arrays), given=())

    def kernel(self, *, backward: bool) -> Kernel:
        """The kernel that will run, or a skip that says why none can."""
        reason = registry.why_unavailable(self.op, self.variant, backward=backward)
        found = registry.find_kernel(self.op, self.variant, backward=backward)
        if reason or found is None:
            raise Skipped(str(reason))
        return found

    def has_gradient(self) -> bool:
        """Whether this call is differentiable and the variant has a backward kernel."""
        specs = self.call.plan.outputs if self.call.plan else None
        outputs = self.op.differentiable_outputs
        return (
            registry.find_kernel(self.op, self.variant, backward=True) is not None
            and bool(self.differentiable_inputs())
            and (specs is None or all(is_floating(specs[i].dtype) for i in outputs))
        )

    def differentiable_inputs(self) -> tuple[int, ...]:
        """Slot positions. A Fixed input may have a gradient, but that is not checked."""
        checked = {self.present[i] for i in self.signature.differentiable()}
        return tuple(i for i in self.op.differentiable_inputs(self.inputs) if i in checked)

    @cached_property
    def signature(self) -> Signature:
        op, inputs = self.op, list(self.inputs)
        # A shipped kernel takes NumPy arrays or its place's own, whatever the test gave.
        kernels = (registry.find_kernel(op, self.variant, backward=b) for b in (False, True))
        takes_any_library = not any(kernel and kernel.planned for kernel in kernels)
        for i in self.present:
            given = self.given[i] if self.given else inputs[i]
            original = given.value if isinstance(given, Wrapper) else given
            if takes_any_library and isinstance(place_of(original), Library):
                inputs[i] = original
            wrapper = given if isinstance(given, Wrapper) else op.wrappers.get(op.inputs[i])
            if wrapper is not None:
                inputs[i] = dataclasses.replace(wrapper, value=inputs[i])
        attrs = dict(self.attrs)
        for name, declared in {**op.wrappers, **self.choices}.items():
            if isinstance(declared, OneOf):
                legal = (op.parse_attributes({name: x})[name] for x in declared.choices)
                attrs[name] = OneOf(
                    attrs[name], *(x for x in legal if repr(x) != repr(attrs[name]))
                )
        return Signature(inputs, attrs, op.inputs, keywords_are_scalars=True)

    def outputs(self) -> tuple[Array, ...]:
        """The results of one plain forward call."""
        case = configured(self.plain_case())
        with runner_for(case) as runner:
            arrays = tuple(map(np.copy, case.inputs))
            results = as_tuple(runner.call(arrays, case.scalar_values, "the given inputs"))
        if len(results) != len(self.op.outputs):
            raise CheckFailure(
                f"the kernel returned {len(results)} output(s) for {', '.join(self.op.outputs)}"
            )
        return tuple(map(np.asarray, results))

    def reference(self, *arrays: Array) -> Any:
        scalars = {scalar.name: scalar.value for scalar in self.signature.scalars}
        reference = self._reference(())
        assert reference is not None
        return reference(*arrays, **scalars)

    def forward_case(self) -> Case:
        kernel = self.kernel(backward=False)
        contract = kernel.contract
        if self.call.plan and contract.out_dtype is None:
            dtypes = tuple(spec.dtype for spec in self.call.plan.outputs)
            contract = dataclasses.replace(contract, out_dtype=bare(dtypes))
        flat = FlatForward(
            self._function(backward=False),
            self.signature.template,
            OutputTree(),
            updated=self.signature.updated,
        )
        return dataclasses.replace(
            self._case(flat, self._reference(self.signature.updated), None),
            contract=contract,
            takes_out=kernel.takes_out,
            output_names=self.op.outputs,
            exact=self.op.exact,
        )

    def plain_case(self, like: Sequence[Array] = ()) -> Case:
        """With a kernel that needs no `out`. `like` gives the shapes if only the test knows."""
        case = self.forward_case()
        if not case.takes_out or self.call.plan:
            return dataclasses.replace(case, takes_out=False)
        shapes = as_tuple(self.reference(*self.arrays)) if self.op.reference else like
        declared = case.contract.out_dtype or self.variant.dtype
        dtypes = declared if isinstance(declared, tuple) else (declared,) * len(shapes)
        specs = [(np.shape(y), dtype) for y, dtype in zip(shapes, dtypes, strict=True)]
        write = case.kernel_function

        def allocating(*arrays: Array, **scalars: Any) -> tuple[Array, ...]:
            out = tuple(np.zeros(*spec) for spec in specs)
            write(*arrays, out=bare(out), **scalars)
            return out

        return dataclasses.replace(case, kernel_function=allocating, takes_out=False)

    def backward_case(self, wrt: Sequence[int], outputs: Sequence[int]) -> Case:
        """The gradients of the inputs at slots `wrt`, through the `outputs` alone."""
        op, plan, whole = self.op, self.call.plan, self._reference(())

        def reference(*arrays: Array, **scalars: Any) -> Any:
            assert whole is not None
            results = as_tuple(whole(*arrays, **scalars))
            return bare(tuple(results[position] for position in outputs))

        every_input = op.differentiable_inputs(self.inputs)
        flat = ChosenGradients(
            self._function(backward=True),
            self.signature.template,
            [op.inputs[position] for position in every_input],
            [every_input.index(position) for position in wrt],
        )
        dtypes = tuple(plan.outputs[position].dtype for position in outputs) if plan else None
        gradient = Gradient(tuple(map(self.present.index, wrt)), dtypes=dtypes)
        case = self._case(flat, whole and reference, gradient)
        return dataclasses.replace(
            case,
            kernel_function=self._seeding_every_output(case.kernel_function, outputs),
            output_names=tuple(op.outputs[position] for position in outputs),
        )

    def _seeding_every_output(self, backward: Function, outputs: Sequence[int]) -> Function:
        """`backward` for a grad_out of the `outputs` alone, with zeros for the others."""
        every_output = self.op.differentiable_outputs
        forward = self.plain_case().kernel_function if len(outputs) < len(every_output) else None

        def kernel(grad_out: Any, /, *arrays: Array, **scalars: Any) -> Any:
            given = dict(zip(outputs, as_tuple(grad_out), strict=True))
            if forward is not None:
                results = as_tuple(forward(*map(np.copy, arrays), **scalars))
                given = dict(enumerate(map(np.zeros_like, results))) | given
            return backward(bare(tuple(given[i] for i in every_output)), *arrays, **scalars)

        return kernel

    def _case(self, flat: Function, reference: Function | None, gradient: Gradient | None) -> Case:
        signature, backward = self.signature, gradient is not None
        contract, bridge = self.kernel(backward=backward).contract, signature.bridge
        if bridge.home is None:
            kernel = on_place(registry.place(self.variant.place), flat)
        else:
            bridged = bridge.backward if backward else bridge.forward
            kernel = bridged(flat, signature.written(contract))
        return Case(
            kernel,
            reference,
            signature.arguments(contract, backward=backward),
            signature.scalars,
            contract,
            gradient,
            is_valid=self._is_valid if self.op.plan else None,
            search=Search(every_shape=True),
            device=bridge.device if bridge.home else self.variant.place,
        )

    def _function(self, *, backward: bool) -> Function:
        """Dispatch knows no array library, so a kernel that takes one's arrays is called as is."""
        if self.signature.bridge.home is None:
            return Dispatched(self.op, self.variant, backward)
        return self.kernel(backward=backward).function

    def _reference(self, updated: tuple[int, ...]) -> Function | None:
        if self.op.reference is None:
            return None
        flat = FlatReference(self.op.reference, self.signature.template, updated)
        is_numpy = isinstance(self.op.given_reference, NumpyReference | None)
        return flat if is_numpy else self.signature.bridge.reference(flat)

    def _is_valid(
        self, arrays: Sequence[Array], scalars: Mapping[str, Any], with_values: bool
    ) -> bool:
        inputs, attrs = self.signature.template.filled(arrays, scalars)
        try:
            plan = prepare(self.op, inputs, attrs).plan
            if with_values and self.op.check_values:
                self.op.check_values(plan, *inputs)
        except (TypeError, ValueError):
            return False
        return True

    def _by_slot(self, arrays: Sequence[Array]) -> tuple[Array | None, ...]:
        given = dict(zip(self.present, arrays, strict=True))
        return tuple(given.get(position) for position in range(len(self.inputs)))


def on_host(given: Any) -> Any:
    """An input as a NumPy array, out of any wrapper. What is no array is left to be refused."""
    array = given.value if isinstance(given, Wrapper) else given
    if isinstance(array, np.generic):
        return np.asarray(array)
    home = place_of(array)
    return home.to_host(array) if home else array
