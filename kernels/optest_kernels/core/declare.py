"""Turns a typed signature into an operator and its public functions."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from . import dispatch
from .attributes import REQUIRED, Attribute
from .dtypes import Array
from .op import Op

P = ParamSpec("P")
R = TypeVar("R")

_Parameter = inspect.Parameter
_OPTIONS = [
    _Parameter(name, _Parameter.KEYWORD_ONLY, default=False if kind is bool else None)
    for name, kind in typing.get_type_hints(dispatch.Options).items()
    if name != "wrt"
]


def operator(
    *, inputs: tuple[str, ...], outputs: tuple[str, ...], **fields: Any
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Declare an operator by its signature; `fields` are those of `Op`.

    The signature is the one statement of the inputs (positional; optional if they default to
    None) and of the attributes (keyword-only, each annotated with its parser). Its body is the
    docstring, and calls go to dispatch. The function returned has the `Op` as its attribute `op`.
    An operator whose only input is `*x` is variadic.
    """

    def declare(declaration: Callable[P, R]) -> Callable[P, R]:
        declared = inspect.signature(declaration)
        parameters = [p for p in declared.parameters.values() if p.kind is not p.VAR_KEYWORD]
        positional = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
        optional = (slot for slot, p in zip(inputs, positional, strict=True) if p.default is None)
        op = Op(
            declaration.__name__,
            inputs,
            outputs,
            attributes={p.name: _attribute(p) for p in parameters if p.kind is p.KEYWORD_ONLY},
            optional_inputs=frozenset(optional),
            variadic=positional[0].kind is _Parameter.VAR_POSITIONAL,
            package=declaration.__module__.rpartition(".")[0],
            **fields,
        )
        function = _public_function(op, positional, backward=False)
        functools.update_wrapper(function, declaration)
        function.__signature__ = declared.replace(parameters=[*parameters, *_OPTIONS])
        function.op = op
        return cast("Callable[P, R]", function)

    return declare


def gradient_of(forward: Callable[P, Any]) -> Callable[Concatenate[Array, P], Any]:
    """The public function NAME_grad(grad_out, *inputs, **attributes) of a declared operator."""
    op: Op = vars(forward)["op"]
    grad_out = _Parameter("grad_out", _Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [grad_out, *inspect.signature(forward).parameters.values()]
    function = _public_function(op, parameters[: 1 + len(op.inputs)], backward=True)
    function.__name__ = function.__qualname__ = f"{op.name}_grad"
    function.__module__ = forward.__module__
    function.__doc__ = (
        f"The gradient of each differentiable input of `{op.name}`, or of the slots named in `wrt`."
    )
    wrt = _Parameter("wrt", _Parameter.KEYWORD_ONLY, default=None)
    function.__signature__ = inspect.Signature([*parameters, wrt])
    return cast("Callable[Concatenate[Array, P], Any]", function)


def _attribute(parameter: inspect.Parameter) -> Attribute:
    (parse,) = parameter.annotation.__metadata__
    required = parameter.default is parameter.empty
    return Attribute(parse, REQUIRED if required else parse(parameter.default))


def _slot_names(op: Op, wrt: Any) -> tuple[str, ...] | None:
    if not isinstance(wrt, str | list | tuple | None):
        raise TypeError(f"{op.name}: wrt={wrt!r:.200}: it takes a slot's name, or a list of them")
    return None if wrt is None else (wrt,) if isinstance(wrt, str) else tuple(wrt)


def _public_function(op: Op, positional: list[inspect.Parameter], *, backward: bool) -> Any:
    signature, count = inspect.Signature(positional), len(positional)

    def function(
        *arrays: Any, out: Any = None, place: Any = None, library: Any = None, **attrs: Any
    ) -> Any:
        if len(arrays) != count and not (op.variadic and len(arrays) > count):
            named = {p.name: attrs.pop(p.name) for p in positional if p.name in attrs}
            try:
                bound = signature.bind(*arrays, **named)
            except TypeError as error:
                raise TypeError(f"{op.name}: {error}; attributes go by keyword") from None
            bound.apply_defaults()
            arrays = bound.args
        preferred = dispatch.preferred_libraries(op, attrs) if attrs else ()
        grad_out, wrt = dispatch.FORWARD, None
        if backward:
            grad_out, arrays, wrt = arrays[0], arrays[1:], _slot_names(op, attrs.pop("wrt", None))
        if not arrays:
            raise TypeError(f"{op.name}: it needs at least one input")
        sized = op.with_input_count(len(arrays)) if op.variadic else op
        results = dispatch.run(sized, arrays, attrs, grad_out, out, place, library, preferred, wrt)
        return results[0] if len(results) == 1 else results

    return function
