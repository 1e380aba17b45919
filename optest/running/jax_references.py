"""Keeps a JAX reference in float64 where it casts to float32, by evaluating its trace anew.

XLA always rounds to nearest, so the processor's other rounding modes are imitated here too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from .rounding_modes import rounding, rounding_direction

# Primitives that only call a jaxpr of their own, by the parameter that holds it.
_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "closed_call": "call_jaxpr", "remat2": "jaxpr"}
_CALLS |= {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_PRODUCTS = {"mul", "div", "dot_general"}  # what a reference builds its tables of constants with


def in_float64(reference: Callable[..., Any]) -> Callable[..., Any]:
    """A reference that cannot be traced, or that never holds a float32, is called as it is."""
    is_narrow: bool | None = None

    def call(*arrays: Any, **scalars: Any) -> Any:
        nonlocal is_narrow
        if is_narrow is not False or rounding_direction():
            trace = jax.make_jaxpr(lambda *xs: reference(*xs, **scalars), return_shape=True)
            try:
                with rounding():  # tracing rounds literals to float32, which must not vary
                    closed, shapes = trace(*arrays)
            except (TypeError, IndexError):  # JAX's errors for code that looks at values
                is_narrow = False
            else:
                is_narrow = is_narrow or _holds_float32(closed.jaxpr)
                if is_narrow or rounding_direction():
                    return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate(closed, arrays))
        return reference(*arrays, **scalars)

    return call


def _holds_float32(jaxpr: Any) -> bool:
    results = (variable for equation in jaxpr.eqns for variable in equation.outvars)
    return any(getattr(each.aval, "dtype", None) == np.float32 for each in results) or any(
        _holds_float32(inner) for each in jaxpr.eqns for inner in core.jaxprs_in_params(each.params)
    )


def _evaluate(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = getattr(closed, "jaxpr", closed)
    inputs = (*getattr(closed, "consts", ()), *arguments)
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))

    def read(variable: Any) -> Any:
        value = variable.val if isinstance(variable, core.Literal) else values[variable]
        is_single = getattr(variable.aval, "dtype", None) == np.float32
        return jnp.asarray(value, jnp.float64) if is_single else value

    for equation in jaxpr.eqns:
        results = _apply(equation, [*map(read, equation.invars)])
        values.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _apply(equation: Any, operands: list[Any]) -> Sequence[Any]:
    primitive, params = equation.primitive, dict(equation.params)
    if primitive.name in _CALLS:
        return _evaluate(params[_CALLS[primitive.name]], operands)
    if "bitcast" in primitive.name or any(core.jaxprs_in_params(params)):
        # A loop's body was traced for float32, and a bit pattern belongs to it.
        pairs = zip(operands, equation.invars, strict=True)
        operands = [x.astype(np.float32) if v.aval.dtype == np.float32 else x for x, v in pairs]
    else:
        for name, value in params.items():
            if isinstance(value, np.dtype) and value == np.float32:
                params[name] = np.dtype(np.float64)
    results = primitive.bind(*operands, **params)
    if primitive.name in _PRODUCTS and rounding_direction() and results.dtype == np.float64:
        results = results + rounding_direction() * np.finfo(np.float64).eps * abs(results)
    return results if primitive.multiple_results else [results]
