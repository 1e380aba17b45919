"""Registering your own operators, kernels and places."""

import fnmatch
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, Unpack

from optest.model.wrappers import InOut, OneOf, Wrapper
from optest_kernels.core import differences, dispatch, registry
from optest_kernels.core.attributes import Attribute
from optest_kernels.core.contract import GRAD_OUT, ContractKeywords
from optest_kernels.core.dtypes import ALL_DTYPES, DType, as_dtype
from optest_kernels.core.errors import unknown_name
from optest_kernels.core.kernel import Kernel, Variant
from optest_kernels.core.op import Op
from optest_kernels.core.place import Place

from .settings import contract_of

F = TypeVar("F", bound=Callable[..., Any])

# A library or a place becomes a marker, and these names already mean something as markers.
_TAKEN_MARKERS = frozenset(
    {"skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "optest"}
    | {dtype.name for dtype in ALL_DTYPES}
)


def register_op(
    name: str,
    *,
    inputs: Sequence[str | Wrapper],
    outputs: Sequence[str],
    attrs: Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
    wrt: Sequence[str] | None = None,
) -> None:
    """Add an operator.

    `attrs` maps each attribute to its default. `reference(*inputs, **attrs)` is the forward
    function in float64. `wrt` names the differentiable inputs, if not all the floating ones.
    An input's name may stand in a wrapper, as in `InOut("Cache")`, and a default may be a `OneOf`.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f"an operator's name must be an identifier, not {name!r}")
    if reference is not None and not callable(reference):
        raise TypeError(f"{name}: reference must be a function, not {reference!r}")
    if reserved := sorted({"out", *dispatch.PREFERENCE_FLAGS} & set(attrs or ())):
        raise ValueError(f"{name}: {', '.join(reserved)} cannot name an attribute")
    wrappers = {each.value: each for each in inputs if isinstance(each, Wrapper)}
    slots = inputs if isinstance(inputs, str) else [getattr(x, "value", x) for x in inputs]
    updates = any(isinstance(each, InOut) for each in inputs)
    choices = {k: v for k, v in (attrs or {}).items() if isinstance(v, OneOf)}
    defaults = {**(attrs or {}), **{k: v.choices[0] for k, v in choices.items()}}
    op = Op(
        name,
        _slots(name, "inputs", slots),
        _slots(name, "outputs", outputs, may_be_empty=updates),
        {attribute: Attribute(default=value) for attribute, value in defaults.items()},
        wrt=None if wrt is None else _slots(name, "wrt", wrt, may_be_empty=True),
        given_reference=reference,
        wrappers={**wrappers, **choices},
    )
    op.slot_positions("input", op.wrt or ())
    registry.add_op(op)


class _Registrar:
    """`register_kernel` and `register_grad`, which take the same arguments."""

    def __init__(self, *, backward: bool) -> None:
        self.backward = backward

    def register(
        self,
        op: str,
        *,
        dtypes: Iterable[Any],
        library: str = "plain",
        place: str = "cpu",
        **keywords: Unpack[ContractKeywords],
    ) -> Callable[[F], F]:
        """Decorator: add a kernel for these dtypes, under the contract that `check` describes.

        A forward kernel is called as `kernel(*inputs, **attrs)`, and a backward one as
        `kernel(grad_out, *inputs, **attrs)`. Every attribute is passed, defaults included.
        """
        contract = contract_of(keywords)
        operator = registry.op(op)
        if contract.domains is not None and len(contract.domains) != len(operator.inputs):
            raise ValueError(
                f"{op}: domain needs an entry for each of {', '.join(operator.inputs)}"
            )
        known = [*operator.inputs, *range(len(operator.inputs)), *[GRAD_OUT] * self.backward]
        if unknown := [each for each in contract.clobbers if each not in known]:
            raise ValueError(f"{op}: clobbers names {unknown[0]!r}, which is not one of {known}")
        _require_free_marker("library", library, registry.place_names())
        where = registry.place(place).name
        variants = [Variant(where, library, dtype) for dtype in _dtypes(dtypes)]
        registry.variants(operator)  # loads the shipped kernels, so that a clash is reported here

        def add(function: F) -> F:
            kernel = Kernel(function, contract, planned=False, takes_out=requires_out(function))
            registry.add_kernel(op, variants, kernel, backward=self.backward)
            return function

        return add


register_kernel = _Registrar(backward=False).register
register_grad = _Registrar(backward=True).register


def register_place(place: Place) -> None:
    """Add a place: an instance of your subclass of `optest.Place`."""
    if not isinstance(place, Place) or not hasattr(place, "name"):
        raise TypeError(f"register_place takes an instance of optest.Place with a name: {place!r}")
    _require_free_marker("place", place.name, registry.library_names())
    registry.add_place(place)


def known_difference(
    op: str,
    *,
    library: str,
    reason: str,
    cases: Iterable[str],
    place: str = "cpu",
    dtypes: Iterable[Any] | None = None,
    backward: bool | None = None,
) -> None:
    """Declare that a library departs from the operator's rules on some shipped cases.

    They must then fail, and the matrix shows the reason; one that passes fails the run. `cases`
    are names or globs. `backward` limits it to one direction.
    """
    if not isinstance(reason, str) or not reason.strip():
        raise ValueError("a known difference needs reason='...'")
    names = [case.name for case in registry.op(op).cases]
    patterns = (cases,) if isinstance(cases, str) else tuple(cases)
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            raise ValueError(f"{op}: {unknown_name('case', pattern, names)}")
    chosen = None if dtypes is None else _dtypes(dtypes)
    registry.add_difference(
        differences.Difference(op, place, library, patterns, reason, chosen, backward)
    )


def requires_out(function: Callable[..., Any]) -> bool:
    out = inspect.signature(function).parameters.get("out")
    return out is not None and out.default is out.empty


def _slots(
    op: str, what: str, names: Sequence[Any], *, may_be_empty: bool = False
) -> tuple[str, ...]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{op}: {what} must be a list of slot names, not {names!r}")
    if len(set(names)) != len(names) or not (names or may_be_empty):
        raise ValueError(f"{op}: {what} must hold one or more different names, not {names!r}")
    return tuple(names)


def _dtypes(dtypes: Any) -> list[DType]:
    single = isinstance(dtypes, str | type) or not isinstance(dtypes, Iterable)
    chosen = [as_dtype(dtype) for dtype in ([dtypes] if single else dtypes)]
    if not chosen:
        raise ValueError("dtypes must name at least one dtype")
    return chosen


def _require_free_marker(kind: str, name: str, others: Iterable[str]) -> None:
    if name in _TAKEN_MARKERS or name in others:
        raise ValueError(f"{name!r} cannot name a {kind}: that pytest marker means something else")
