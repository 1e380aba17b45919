"""The one registry that production dispatch and the tests both read."""

import importlib
import pkgutil
import re
import threading
from collections.abc import Callable, Iterable
from importlib import metadata
from typing import Any, TypeVar

from . import forks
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
_NOT_KERNEL_MODULES = frozenset({"op", "reference", "cases", "bench"})

_ops: dict[str, Op] = {}
_places: dict[str, Place] = {"cpu": CpuPlace()}
_kernels: dict[tuple[str, bool], dict[Variant, Kernel]] = {}  # by (operator, backward)
_loaded: set[str] = set()  # operator packages and the entry-point group, once wholly imported
_loading: set[str] = set()
_load_lock = threading.RLock()


def add_op(op: Op) -> Op:
    if op.name in _ops:
        raise ValueError(f"the operator {op.name!r} is already registered")
    _ops[op.name] = op
    return op


def add_place(place: Place) -> Place:
    _require_marker_name("place", place.name)
    if place.name in _places:
        raise ValueError(f"the place {place.name!r} is already registered")
    _places[place.name] = place
    return place


def add_kernel(op: str, variants: Iterable[Variant], kernel: Kernel, *, backward: bool) -> None:
    table = _kernels.setdefault((op, backward), {})
    added = dict.fromkeys(variants, kernel)
    for variant in added:
        _require_marker_name("library", variant.library)
        if variant in table:
            raise ValueError(f"{op} already has a {direction(backward)} kernel for {variant}")
    table.update(added)


def kernel(
    op: str,
    *,
    dtypes: Iterable[DType],
    place: str = "cpu",
    library: str = "plain",
    backward: bool = False,
    **properties: Any,
) -> Callable[[F], F]:
    """Register a planned kernel; `properties` are fields of `Kernel`."""

    def register(function: F) -> F:
        variants = [Variant(place, library, dtype) for dtype in dtypes]
        add_kernel(op, variants, Kernel(function, **properties), backward=backward)
        return function

    return register


def direction(backward: bool) -> str:
    return "backward" if backward else "forward"


def op(name: str) -> Op:
    if name not in _ops:
        load_extensions()
    if name not in _ops:
        raise ValueError(unknown_name("operator", name, _ops))
    return _ops[name]


def ops() -> list[Op]:
    load_extensions()
    return [_ops[name] for name in sorted(_ops)]


def place(name: str) -> Place:
    if name not in _places:
        load_extensions()
    if name in _places:
        return _places[name]
    if name in STANDARD_PLACES:
        return _UnregisteredPlace(name)
    raise ValueError(unknown_name("place", name, place_names()))


def place_names() -> list[str]:
    load_extensions()
    return [*STANDARD_PLACES, *sorted(set(_places) - set(STANDARD_PLACES))]


def place_of(array: object) -> Place | None:
    """The place whose own array type this is."""
    load_extensions()
    return next((place for place in _places.values() if place.owns(array)), None)


def library_names() -> list[str]:
    load_extensions()
    registered = {variant.library for table in _kernels.values() for variant in table}
    return [*STANDARD_LIBRARIES, *sorted(registered - set(STANDARD_LIBRARIES))]


def require_library(name: str) -> None:
    if name not in (known := library_names()):
        raise ValueError(unknown_name("library", name, known))


def find_kernel(op: Op, variant: Variant, *, backward: bool = False) -> Kernel | None:
    table = _table(op, backward)
    if variant not in table:
        load_extensions()
        lender = place(variant.place).borrows
        if lender and lender[1] == variant.library:
            return table.get(variant) or table.get(variant._replace(place=lender[0]))
    return table.get(variant)


def variants(op: Op, *, backward: bool = False) -> list[Variant]:
    """Every registered variant in a fixed order, whatever hardware is present."""
    load_extensions()
    found = set(_table(op, backward))
    for borrower in _places.values():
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
    if ENTRY_POINT_GROUP not in _loaded:
        _load_once(ENTRY_POINT_GROUP, _import_entry_points)


def _table(op: Op, backward: bool) -> dict[Variant, Kernel]:
    if op.package is not None and op.package not in _loaded:
        _load_once(op.package, _import_kernel_modules)
    return _kernels.setdefault((op.name, backward), {})


def _load_once(name: str, load: Callable[[str], None]) -> None:
    # Other threads wait here; the loading thread may come back in, since imports register things.
    with forks.postponed(), _load_lock:
        if name in _loaded or name in _loading:
            return
        _loading.add(name)
        try:
            load(name)
            _loaded.add(name)
        finally:
            _loading.discard(name)


def _import_kernel_modules(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if module.name not in _NOT_KERNEL_MODULES:
            importlib.import_module(f"{package}.{module.name}")


def _import_entry_points(group: str) -> None:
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
