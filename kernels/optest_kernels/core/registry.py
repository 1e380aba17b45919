"""The one registry that production dispatch and the tests both read.

Importing a package puts nothing in it. On first use it calls the function with which each package
registers its operators and places. An operator's own kernels are part of its declaration, and are
imported when that operator is first used.
"""

import contextlib
import copy
import importlib
import importlib.util
import pkgutil
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, TypeVar

from . import forks
from .differences import Difference
from .dtypes import ALL_DTYPES, DType
from .errors import unknown_name
from .kernel import Kernel, Variant
from .op import Op
from .place import CpuPlace, Place

F = TypeVar("F", bound=Callable[..., Any])

ENTRY_POINT_GROUP = "optest.kernels"
# Known names even where nothing has registered them, so that a pin skips and is no typo.
STANDARD_PLACES = ("cpu", "cuda", "cuda_emulated", "xpu")
STANDARD_LIBRARIES = ("plain", "onednn", "cudnn", "cublas")
# This project's own entry points. They stand here so that they also work in a checkout that is not
# installed. The kernels can be used without optest, and then lack the two places that it adds.
_SHIPPED = "optest_kernels:_register"
_ADDED_BY_OPTEST = ("optest.emulator.place:register", "optest.adapters.xpu:register")
_NOT_KERNEL_MODULES = frozenset({"op", "reference", "cases", "bench"})


@dataclass
class _Registered:
    ops: dict[str, Op] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=lambda: {"cpu": CpuPlace()})
    # By (operator, backward). A table is replaced and never changed, so scopes can share it.
    kernels: dict[tuple[str, bool], dict[Variant, Kernel]] = field(default_factory=dict)
    differences: list[Difference] = field(default_factory=list)
    loaded: set[str] = field(default_factory=set)  # what _load_once has finished


_registered = _Registered()
# What the operators' own modules declare. A module is imported once, so this outlasts any scope.
_declared_kernels: dict[tuple[Op, bool], dict[Variant, Kernel]] = defaultdict(dict)
_declared_differences: list[Difference] = []
_memos: list[dict[Any, Any]] = []
_loading: set[str] = set()
_load_lock = threading.RLock()


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """Forget, on leaving the block, whatever any thread registered inside it."""
    global _registered
    load_extensions()
    outer = _registered
    _registered = _Registered(**{name: copy.copy(part) for name, part in vars(outer).items()})
    try:
        yield
    finally:
        _registered = outer
        for each in _memos:
            each.clear()


def memo() -> dict[Any, Any]:
    """A cache that may hold registered kernels, and so is emptied when a scope ends."""
    _memos.append({})
    return _memos[-1]


def add_op(op: Op) -> Op:
    _load_shipped()
    if op.name in _registered.ops:
        raise ValueError(f"the operator {op.name!r} is already registered")
    _registered.ops[op.name] = op
    return op


def add_place(place: Place) -> Place:
    _load_shipped()
    _require_marker_name("place", place.name)
    if place.name in _registered.places:
        raise ValueError(f"the place {place.name!r} is already registered")
    _registered.places[place.name] = place
    return place


def add_kernel(name: str, variants: Iterable[Variant], kernel: Kernel, *, backward: bool) -> None:
    added = _new_kernels(op(name), variants, kernel, backward)
    _registered.kernels[name, backward] = _registered.kernels.get((name, backward), {}) | added


def add_difference(difference: Difference) -> None:
    _registered.differences.append(difference)


def kernel(
    name: str,
    *,
    dtypes: Iterable[DType],
    place: str = "cpu",
    library: str = "plain",
    backward: bool = False,
    **properties: Any,
) -> Callable[[F], F]:
    """Declare one of an operator's own, planned kernels; `properties` are fields of `Kernel`."""

    def declare(function: F) -> F:
        owner, variants = op(name), [Variant(place, library, dtype) for dtype in dtypes]
        declared = _new_kernels(owner, variants, Kernel(function, **properties), backward)
        _declared_kernels[owner, backward].update(declared)
        return function

    return declare


def declare_difference(difference: Difference) -> None:
    """Like `add_difference`, for one of an operator's own kernels."""
    _declared_differences.append(difference)


def known_difference(op: str, variant: Variant, case: str, *, backward: bool) -> str | None:
    """The declared reason why this shipped case fails on this variant."""
    known = (*_declared_differences, *_registered.differences)
    return next((each.reason for each in known if each.covers(op, variant, case, backward)), None)


def direction(backward: bool) -> str:
    return "backward" if backward else "forward"


def op(name: str) -> Op:
    _load_shipped()
    if name not in _registered.ops:
        load_extensions()
    if name not in _registered.ops:
        raise ValueError(unknown_name("operator", name, _registered.ops))
    return _registered.ops[name]


def ops() -> list[Op]:
    load_extensions()
    return [each for _, each in sorted(_registered.ops.items())]


def place(name: str) -> Place:
    _load_shipped()
    if name not in _registered.places:
        load_extensions()
    if name in _registered.places:
        return _registered.places[name]
    if name in STANDARD_PLACES:
        return _UnregisteredPlace(name)
    raise ValueError(unknown_name("place", name, place_names()))


def place_names() -> list[str]:
    load_extensions()
    return [*STANDARD_PLACES, *sorted(set(_registered.places) - set(STANDARD_PLACES))]


def place_of(array: object) -> Place | None:
    """The place whose own array type this is."""
    load_extensions()
    return next((place for place in _registered.places.values() if place.owns(array)), None)


def library_names() -> list[str]:
    load_extensions()
    tables = (*_declared_kernels.values(), *_registered.kernels.values())
    registered = {variant.library for table in tables for variant in table}
    return [*STANDARD_LIBRARIES, *sorted(registered - set(STANDARD_LIBRARIES))]


def require_library(name: str) -> None:
    if name not in (known := library_names()):
        raise ValueError(unknown_name("library", name, known))


def find_kernel(op: Op, variant: Variant, *, backward: bool = False) -> Kernel | None:
    table = _table(op, backward)
    if variant not in table:
        load_extensions()
        table = _table(op, backward)
        lender = place(variant.place).borrows
        if lender and lender[1] == variant.library:
            return table.get(variant) or table.get(variant._replace(place=lender[0]))
    return table.get(variant)


def variants(op: Op, *, backward: bool = False) -> list[Variant]:
    """Every registered variant in a fixed order, whatever hardware is present."""
    load_extensions()
    found = set(_table(op, backward))
    for borrower in _registered.places.values():
        lent = [each for each in found if (each.place, each.library) == borrower.borrows]
        found.update(each._replace(place=borrower.name) for each in lent)
    places, libraries = place_names(), library_names()
    return sorted(
        found,
        key=lambda v: (
            places.index(v.place),
            libraries.index(v.library),
            ALL_DTYPES.index(v.dtype),
        ),
    )


def why_unavailable(op: Op, variant: Variant, *, backward: bool = False) -> str | None:
    """Why the variant cannot run here, with what to install; None when it can."""
    found = find_kernel(op, variant, backward=backward)
    where = place(variant.place)
    if found is None:
        require_library(variant.library)
        registered = variants(op, backward=backward)
        dtypes = [each.dtype.name for each in registered if each[:2] == variant[:2]]
        offer = f"; that library has {', '.join(dtypes)}" if dtypes else ""
        absent = "" if registered and dtypes else where.missing()
        lack = f"{op.name} has no {direction(backward)} kernel for {variant}{offer}"
        return f"{lack}; {absent}" if absent else lack
    return (
        where.missing()
        or where.unsupported(op.name, variant.dtype)
        or (found.missing() if found.missing else None)
    )


def load_extensions() -> None:
    """Import the packages that register operators, kernels or places through the entry point."""
    _load_shipped()
    _load_once(ENTRY_POINT_GROUP, _import_entry_points)


def _load_shipped() -> None:
    _load_once(_SHIPPED, _call)


def _table(op: Op, backward: bool) -> dict[Variant, Kernel]:
    if op.package is not None:
        _load_once(op.package, _import_kernel_modules)
    return _kernels_so_far(op, backward)


def _kernels_so_far(op: Op, backward: bool) -> dict[Variant, Kernel]:
    declared = _declared_kernels.get((op.sized_from or op, backward), {})
    return declared | _registered.kernels.get((op.name, backward), {})


def _new_kernels(
    op: Op, variants: Iterable[Variant], kernel: Kernel, backward: bool
) -> dict[Variant, Kernel]:
    new, taken = dict.fromkeys(variants, kernel), _kernels_so_far(op, backward)
    for variant in new:
        _require_marker_name("library", variant.library)
        if variant in taken:
            raise ValueError(f"{op.name} already has a {direction(backward)} kernel for {variant}")
    return new


def _load_once(name: str, load: Callable[[str], None]) -> None:
    if name in _registered.loaded:
        return
    # Other threads wait here; the loading thread may come back in, since imports register things.
    with forks.postponed(), _load_lock:
        if name in _registered.loaded or name in _loading:
            return
        _loading.add(name)
        try:
            load(name)
            _registered.loaded.add(name)
        finally:
            _loading.discard(name)


def _import_kernel_modules(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if module.name not in _NOT_KERNEL_MODULES:
            importlib.import_module(f"{package}.{module.name}")


def _call(function: str) -> None:
    pkgutil.resolve_name(function)()


def _import_entry_points(group: str) -> None:
    if importlib.util.find_spec("optest"):
        for function in _ADDED_BY_OPTEST:
            _load_once(function, _call)
    for entry in sorted(metadata.entry_points(group=group), key=lambda entry: entry.name):
        try:
            target = entry.load()
            if callable(target):
                target()
        except Exception as error:
            raise ImportError(
                f"the {group} entry point {entry.name} = {entry.value} failed: {error!r}"
            ) from error


def _require_marker_name(kind: str, name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ValueError(
            f"the {kind} name {name!r} becomes a pytest marker, so it must start with a letter"
            " and hold only letters, digits and underscores"
        )


class _UnregisteredPlace(Place):
    def __init__(self, name: str) -> None:
        self.name = name

    def missing(self) -> str:
        return f"no package has registered the place {self.name!r}"
