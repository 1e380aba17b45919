"""One call of one variant of an operator, presented to the checker."""

import dataclasses
import unittest
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from optest.model.case import Case
from optest.running.places import on_place
from optest_kernels.core import dispatch, registry
from optest_kernels.core.call import Call, prepare
from optest_kernels.core.contract import Contract
from optest_kernels.core.dtypes import Array, DType, is_floating
from optest_kernels.core.errors import UnsupportedError
from optest_kernels.core.kernel import Kernel, Variant
from optest_kernels.core.op import Op


class Skipped(unittest.SkipTest, UnsupportedError):
    """The variant cannot run this case here: a skip to a test runner, an error to anyone else."""


@dataclass(frozen=True)
class OperatorCall:
    op: Op
    variant: Variant
    inputs: tuple[Array | None, ...]  # one per slot
    attrs: Mapping[str, Any]  # parsed, with defaults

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
        arrays = tuple(_on_host(inputs.get(slot)) for slot in op.inputs)
        call = prepare(op, arrays, attrs)
        if call.dtype != variant.dtype:
            source = op.dtype_attribute or op.inputs[0]
            raise ValueError(
                f"{op.name}: the variant is {variant}, but {source} is {call.dtype}; build it in"
                f" the variant's dtype, or pin the test to {call.dtype}"
            )
        return cls(op, variant, arrays, call.attrs)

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
        return dataclasses.replace(self, inputs=self._by_slot(arrays))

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
            and bool(self.op.differentiable_inputs(self.inputs))
            and (specs is None or all(is_floating(specs[i].dtype) for i in outputs))
        )

    @cached_property
    def forward(self) -> Callable[..., Any]:
        """The kernel as a function of NumPy arrays: (*arrays, out=None)."""
        return on_place(registry.place(self.variant.place), self._run_forward)

    @cached_property
    def backward(self) -> Callable[..., tuple[Array, ...]]:
        """The backward kernel as a function of NumPy arrays: (grad_out, *arrays)."""
        return on_place(registry.place(self.variant.place), self._run_backward)

    def outputs(self, like: Sequence[Array] = ()) -> tuple[Array, ...]:
        """One plain forward call. `like` gives the shapes if only the test knows them."""
        kernel, out = self.kernel(backward=False), None
        if kernel.takes_out and self.call.plan is None:
            shapes = as_tuple(self.reference(*self.arrays)) if self.op.reference else like
            declared = kernel.contract.out_dtype or self.variant.dtype
            dtypes = declared if isinstance(declared, tuple) else (declared,) * len(shapes)
            out = tuple(np.zeros(np.shape(y), t) for y, t in zip(shapes, dtypes, strict=True))
        results = as_tuple(
            self.forward(*map(np.copy, self.arrays), **({"out": out} if out else {}))
        )
        if len(results) != len(self.op.outputs):
            raise AssertionError(
                f"the kernel returned {len(results)} output(s) for {', '.join(self.op.outputs)}"
            )
        return tuple(map(np.asarray, results))

    def reference(self, *arrays: Array) -> Any:
        assert self.op.reference is not None
        return self.op.reference(*self._by_slot(arrays), **self.attrs)

    def forward_case(self) -> Case:
        kernel = self.kernel(backward=False)
        contract = self._contract(kernel)
        if self.call.plan and contract.out_dtype is None:
            dtypes = tuple(spec.dtype for spec in self.call.plan.outputs)
            contract = dataclasses.replace(contract, out_dtype=bare(dtypes))
        return self._case(
            self.forward,
            self.reference,
            contract,
            takes_out=kernel.takes_out,
            output_names=self.op.outputs,
            exact=self.op.exact,
        )

    def backward_case(self, wrt: Sequence[int], outputs: Sequence[int]) -> Case:
        """The gradients of the inputs at slots `wrt`, seeded through the `outputs` alone."""
        every_input = self.op.differentiable_inputs(self.inputs)
        every_output = self.op.differentiable_outputs

        def reference(*arrays: Array) -> Any:
            results = as_tuple(self.reference(*arrays))
            return bare(tuple(results[position] for position in outputs))

        def kernel(grad_out: Any, *arrays: Array) -> Any:
            seeds = dict(zip(outputs, as_tuple(grad_out), strict=True))
            if len(seeds) < len(every_output):
                results = self.with_arrays(arrays).outputs()
                seeds = dict(enumerate(map(np.zeros_like, results))) | seeds
            gradients = self.backward(bare(tuple(seeds[i] for i in every_output)), *arrays)
            if len(gradients) != len(every_input):
                raise ValueError(
                    f"{self.op.name}: the backward kernel returned {len(gradients)} gradient(s)"
                    f" for {', '.join(self.op.inputs[position] for position in every_input)}"
                )
            return tuple(gradients[every_input.index(position)] for position in wrt)

        names = tuple(self.op.outputs[position] for position in outputs)
        contract = self._contract(self.kernel(backward=True))
        return self._case(kernel, reference, contract, output_names=names)

    def grad_dtypes(self, outputs: Sequence[int]) -> tuple[DType, ...] | None:
        plan = self.call.plan
        return tuple(plan.outputs[position].dtype for position in outputs) if plan else None

    def _case(
        self,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        contract: Contract,
        **fields: Any,
    ) -> Case:
        names = tuple(self.op.inputs[position] for position in self.present)
        known = reference if self.op.reference else None
        return Case(kernel, known, self.arrays, contract, input_names=names, **fields)

    def _contract(self, kernel: Kernel) -> Contract:
        domains = kernel.contract.domains
        if domains is None:
            return kernel.contract
        return dataclasses.replace(kernel.contract, domains=tuple(domains[i] for i in self.present))

    def _by_slot(self, arrays: Sequence[Array]) -> tuple[Array | None, ...]:
        given = dict(zip(self.present, arrays, strict=True))
        return tuple(given.get(position) for position in range(len(self.inputs)))

    def _run_forward(self, *arrays: Array, out: Any = None) -> Any:
        return bare(self._dispatch(arrays, dispatch.FORWARD, out))

    def _run_backward(self, grad_out: Any, *arrays: Array) -> tuple[Array, ...]:
        return self._dispatch(arrays, grad_out, None)

    def _dispatch(self, arrays: Sequence[Array], grad_out: Any, out: Any) -> tuple[Array, ...]:
        place, library, _ = self.variant
        inputs = self._by_slot(arrays)
        return dispatch.run(
            self.op, inputs, self.attrs, grad_out, out=out, place=place, library=library
        )


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def bare(results: tuple[Any, ...]) -> Any:
    return results[0] if len(results) == 1 else results


def _on_host(array: Any) -> Any:
    if isinstance(array, np.generic):
        return np.asarray(array)
    home = None if isinstance(array, np.ndarray | None) else registry.place_of(array)
    return home.to_host(array) if home else array
