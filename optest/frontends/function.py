"""`optest.check` and `optest.check_grad`, for plain functions."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Unpack

import numpy as np

from optest import ledger
from optest.explain import keeping
from optest.explain.saved_case import SavedCase
from optest.model.case import Case, Function, Gradient
from optest.model.quantized import Scheme
from optest.model.result import Result
from optest.model.rounding import widen
from optest.running.autograd import Autograd, differentiating_library
from optest.running.bridge import NumpyReference
from optest.running.calling import (
    FlatBackward,
    FlatForward,
    FlatReference,
    OnlyTopLevelGradients,
    OutputTree,
)
from optest.running.reference_gradients import ReferenceGradients
from optest_kernels.core.contract import Contract, ContractKeywords

from .conclusion import Origin, conclude
from .modules import as_functions, with_roles
from .quantized import InParts, in_parts, output_schemes, with_part_names
from .settings import Settings, configured, contract_of, saved_settings
from .signature import STATE_KEYWORD, Signature

__unittest = __tracebackhide__ = True  # keeps this module's frames out of tracebacks


def check(
    kernel: Function,
    reference: Function,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    vary: bool | str | Iterable[str] = False,
    shapes: str | None = None,
    sizes: Mapping[str, Sequence[int]] | None = None,
    isolate: bool = False,
    timeout: float | None = None,
    budget: float | None = None,
    seed: int = 0,
    **contract: Unpack[ContractKeywords],
) -> Result:
    """Check `kernel(*inputs, **kwargs)` against `reference`, on this call and on probes of it.

    The reference gets floating arrays widened to float64. A kernel that requires a parameter
    named `out` is handed a poisoned, guarded buffer. Arrays may stand inside lists, tuples and
    dicts. A wrong kernel raises AssertionError; misuse raises TypeError or ValueError.

    Args:
        kwargs: keyword arguments for the kernel and the reference.
        vary: also try other "shapes", "scalars" and "indices"; True for all three.
        shapes: names for the axes of the arrays, as in "m k, k n". It turns shape variation on.
        sizes: the sizes that are allowed, by axis name.
        isolate: run the kernel in a child process, so that a crash is an ordinary failure.
        timeout: seconds for one call of the kernel. It implies `isolate`.
        budget: seconds for the whole check. The result lists the probes that it left out.
        seed: of every random choice that the check makes.
        contract: what this kernel demands or does: out_dtype, compute_dtype, domain, nan,
            deterministic, clobbers, layout, align, subnormals, overflow, accumulator; and, with
            a reason, slack and skip_probes.
    """
    call = FunctionCall(kernel, reference, inputs, kwargs, contract_of(contract), seed)
    settings = Settings(
        vary=vary, shapes=shapes, sizes=sizes, isolate=isolate, timeout=timeout, budget=budget
    )
    return call.concluded(configured(call.forward_case(), **settings))


def check_grad(
    backward: Function,
    reference: Function,
    *inputs: Any,
    wrt: int | str | Sequence[int | str] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    vary: bool | str | Iterable[str] = False,
    shapes: str | None = None,
    sizes: Mapping[str, Sequence[int]] | None = None,
    isolate: bool = False,
    timeout: float | None = None,
    budget: float | None = None,
    seed: int = 0,
    **contract: Unpack[ContractKeywords],
) -> Result:
    """Check `backward(grad_out, *inputs, **kwargs)` against the forward `reference`.

    `backward` returns one gradient per floating array, or per position or keyword in `wrt`.
    grad_out is nested as the reference's outputs are. It has `out_dtype`, or else the first
    floating input's dtype. The other keywords are those of `check`.
    """
    call = FunctionCall(backward, reference, inputs, kwargs, contract_of(contract), seed)
    settings = Settings(
        vary=vary, shapes=shapes, sizes=sizes, isolate=isolate, timeout=timeout, budget=budget
    )
    wanted = call.differentiable(wrt)
    case = configured(call.backward_case(wanted, may_omit_nested=wrt is None), **settings)
    with contextlib.suppress(OnlyTopLevelGradients):
        return call.concluded(case)
    returned = [i for i in wanted if call.signature.is_top_level(i)]
    unchecked = tuple(case.input_name(i) for i in wanted if i not in returned)
    result = call.concluded(configured(call.backward_case(returned), **settings), unchecked)
    return dataclasses.replace(result, unchecked=unchecked)


class _Outputs(NamedTuple):
    tree: OutputTree
    schemes: dict[int, Scheme]  # of those that are quantised
    is_none: bool  # the reference ran, and returned nothing


class FunctionCall:
    """A plain function, its reference and the arguments of one call."""

    def __init__(
        self,
        kernel: Function,
        reference: Function,
        inputs: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        contract: Contract,
        seed: int,
    ) -> None:
        for role, function in ("kernel", kernel), ("reference", reference):
            if not callable(function):
                raise TypeError(f"the {role} must be a function, not {type(function).__name__}")
        if not isinstance(seed, int | np.integer):
            raise TypeError(f"seed must be an integer, not {seed!r}")
        self._given, functions = (kernel, reference), as_functions(kernel, reference)
        self._kernel, self._reference = functions.kernel, functions.reference
        self._contract, self._seed = contract, int(seed)
        names = [f"input {position}" for position in range(len(inputs))]
        keywords = dict(_keywords(kwargs))
        # A saved case brings the state that the modules had.
        state = keywords.pop(STATE_KEYWORD, None) or with_roles(functions, inputs, keywords, names)
        self.signature = Signature(inputs, keywords, names, state=state)
        self._remarks = (*functions.notes, *self.signature.notes())
        if not self.signature.inputs:
            kinds = ", ".join(type(x).__name__ for x in inputs) or "no inputs"
            raise TypeError(f"at least one input must be an array; got {kinds}")

    def forward_case(self) -> Case:
        signature, outputs = self.signature, self._outputs.tree
        takes_out, position = _out_parameter(self._kernel, len(signature.template.inputs))
        if takes_out and not signature.bridge.mutable:
            raise TypeError("JAX arrays are immutable, so a kernel of them cannot take `out`")
        flat = FlatForward(self._kernel, signature.template, outputs, position, signature.updated)
        case = self._case(signature.bridge.forward(flat, signature.written(self._contract)), None)
        return dataclasses.replace(case, takes_out=takes_out)

    def backward_case(self, wrt: Sequence[int], *, may_omit_nested: bool = False) -> Case:
        """`wrt` are positions among the arrays."""
        signature, outputs = self.signature, self._outputs.tree
        if signature.updated and self._outputs.is_none:
            raise TypeError(
                "the reference returns nothing: return the updated array, to differentiate it"
            )
        flat: Function
        written = signature.written(self._contract)
        if isinstance(self._kernel, Autograd):
            differentiating_library(signature.originals)  # misuse, not a wrong kernel
            forward = FlatForward(self._kernel.function, signature.template, outputs)
            flat = Autograd(forward, wrt, written if signature.bridge.mutable else ())
        else:
            wanted = [(signature.owners[i], signature.paths[i]) for i in wrt]
            flat = FlatBackward(self._kernel, signature.template, outputs, wanted, may_omit_nested)
        autograd = None
        takes_own_arrays = not (isinstance(self._reference, NumpyReference) or signature.quantized)
        if signature.bridge.home and takes_own_arrays:
            reference = FlatReference(self._reference, signature.template, ())
            autograd = ReferenceGradients(signature.bridge, reference, tuple(wrt))
        gradient = Gradient(tuple(wrt), autograd=autograd)
        return self._case(signature.bridge.backward(flat, written), gradient)

    def differentiable(self, wrt: int | str | Sequence[int | str] | None) -> list[int]:
        signature, floating = self.signature, self.signature.differentiable()
        if not floating:
            raise TypeError("no input is a floating array, so there is no gradient to check")
        if wrt is None:
            return [i for i in floating if not signature.is_frozen(i)]
        owners = tuple(wrt) if isinstance(wrt, Iterable) and not isinstance(wrt, str) else (wrt,)
        for owner in owners:
            is_name = isinstance(owner, str) and signature.arrays_of(owner)
            if not (is_name or isinstance(owner, int | np.integer)):
                raise TypeError(f"wrt takes positions of inputs or keywords; got {wrt!r}")
        groups = [[i for i in signature.arrays_of(owner) if i in floating] for owner in owners]
        chosen = [i for group in groups for i in group]
        if not groups or not all(groups) or len(set(chosen)) < len(chosen):
            known = list(dict.fromkeys(signature.owners[i] for i in floating))
            raise ValueError(f"wrt={wrt!r} must name distinct floating inputs, out of {known}")
        return chosen

    def concluded(self, case: Case, unchecked: Sequence[str] = ()) -> Result:
        functions = list(map(_unwrapped, self._given))
        loosened = tuple(f"no gradient for {name}" for name in unchecked)
        record = ledger.Record(self.signature.bridge.place, loosened=loosened)
        return conclude(
            case,
            Origin(
                record,
                self._saved,
                lambda: keeping.options_naming(*functions),
                remarks=self._remarks,
            ),
        )

    def _case(self, kernel: Function, gradient: Gradient | None) -> Case:
        signature, backward = self.signature, gradient is not None
        outputs, schemes, _ = self._outputs
        signature.require_clobberable(self._contract, backward=backward)
        if backward and schemes:
            raise TypeError("a quantiser has no gradient: its reference must return plain arrays")
        reference = InParts(self._reference) if schemes else self._reference
        return Case(
            kernel,
            self._on_host(reference, () if backward else signature.updated),
            signature.arguments(self._contract, backward=backward),
            signature.scalars,
            self._contract,
            gradient,
            output_names=with_part_names(outputs.names(), schemes),
            quantized_outputs=schemes,
            require_finite=True,
            seed=self._seed,
            device=signature.bridge.device,
        )

    def _on_host(self, reference: Function, updated: tuple[int, ...]) -> Function:
        flat = FlatReference(reference, self.signature.template, updated)
        is_numpy = isinstance(self._reference, NumpyReference)
        return self.signature.decoding(flat if is_numpy else self.signature.bridge.reference(flat))

    @cached_property
    def _outputs(self) -> _Outputs:
        """One call of the reference shows how its outputs are nested, and which are quantised."""
        tree, answer, is_none = OutputTree(), None, False

        def observed(*inputs: Any, **keywords: Any) -> None:
            nonlocal tree, answer, is_none
            returned = self._reference(*inputs, **keywords)
            tree, answer, is_none = OutputTree.of(in_parts(returned)), returned, returned is None

        scalars = {scalar.name: scalar.value for scalar in self.signature.scalars}
        # The engine reports a reference that raises.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            self._on_host(observed, ())(*map(widen, self.signature.inputs), **scalars)
        return _Outputs(tree, output_schemes(answer), is_none)

    def _saved(self, case: Case) -> SavedCase:
        inputs, kwargs = self.signature.call_of(case)
        keywords = self._contract.keywords()
        if case.gradient:
            keywords["wrt"] = [case.input_name(i) for i in case.gradient.wrt]
        wrappers = [type(f).__name__ for f in self._given if _unwrapped(f) is not f]
        return SavedCase(
            tuple(inputs),
            case.seed,
            case.gradient is not None,
            keywords=keywords,
            attrs=kwargs,
            settings=saved_settings(case),
            libraries=self.signature.libraries(),
            wrappers=wrappers,
        )


def _unwrapped(function: Function) -> Function:
    return function.function if isinstance(function, Autograd | NumpyReference) else function


def _keywords(kwargs: Any) -> Mapping[str, Any]:
    if kwargs is None:
        return {}
    if not isinstance(kwargs, Mapping) or not all(isinstance(name, str) for name in kwargs):
        raise TypeError(f"kwargs must be a dict with string keys, not {kwargs!r:.80}")
    if "out" in kwargs:
        raise ValueError("kwargs cannot hold `out`: a kernel that requires it is handed a buffer")
    return kwargs


def _out_parameter(kernel: Function, inputs: int) -> tuple[bool, int | None]:
    """Whether the kernel requires `out`, and at which position; None for a keyword."""
    try:
        parameters = inspect.signature(kernel).parameters
    except (TypeError, ValueError):  # built-ins and ufuncs may have no signature
        return False, None
    out = parameters.get("out")
    if out is None or out.default is not out.empty:
        return False, None
    at = list(parameters).index("out")
    if out.kind is out.KEYWORD_ONLY or at > inputs:
        return True, None
    positional = [p for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    if at < inputs and sum(p.default is p.empty for p in positional) <= inputs:
        return False, None  # an input happens to be called `out`
    return True, at
