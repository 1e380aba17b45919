"""What an OpTest class pins, found by setting up throwaway instances, and the variants left."""

import contextlib
import itertools
import unittest
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pytest

from optest_kernels.core import dispatch, registry
from optest_kernels.core.dtypes import FLOAT32, FLOATS, DType, as_dtype
from optest_kernels.core.kernel import Variant
from optest_kernels.core.op import Op
from optest_kernels.core.place import Place

from .call import on_host
from .selection import registered_variants

if TYPE_CHECKING:
    from .variant_case import VariantCase

_SKIPS = (unittest.SkipTest, pytest.skip.Exception)
_HOMES = (
    ("cpu", "plain"),
    ("cpu", "onednn"),
    ("cuda", "plain"),
    ("cuda", "cudnn"),
    ("cuda", "cublas"),
    ("cuda_emulated", "plain"),
    ("xpu", "plain"),
)


class _Offered(str):
    """A place or library that a throwaway instance was handed, and so has not pinned."""


@dataclass(frozen=True)
class Pins:
    op_type: str
    place: str | None
    library: str | None
    dtype: DType | None

    @classmethod
    def of(cls, test: "VariantCase") -> "Pins":
        """What an instance says once its hooks and setUp have run."""
        test = test._declared()
        if not isinstance(test.op_type, str):
            raise ValueError(f"{type(test).__name__} must set self.op_type to a name in setUp")
        dtype = None if test.dtype is None else as_dtype(test.dtype)
        place, library = (
            None if isinstance(name, _Offered) else name for name in (test.place, test.library)
        )
        library = flagged_library(test) if library is None else library
        return cls(test.op_type, place_name(place), library, dtype)

    def allow(self, variant: Variant) -> bool:
        pinned = self.place, self.library, self.dtype
        return all(pin is None or pin == part for pin, part in zip(pinned, variant, strict=True))


_pins: "weakref.WeakKeyDictionary[type, Pins | None]" = weakref.WeakKeyDictionary()


def place_name(place: Place | str | None) -> str | None:
    return place.name if isinstance(place, Place) else place


def flagged_library(test: "VariantCase") -> str | None:
    """The library that the use_* flags ask for: cuDNN, else oneDNN, else plain if any is set."""
    attrs = test.attrs if isinstance(test.attrs, Mapping) else {}
    flags = [
        (library, value)
        for name, library in dispatch.PREFERENCE_FLAGS.items()
        for value in (getattr(test, name), attrs.get(name))
        if value is not None
    ]
    return next((library for library, value in flags if value), "plain" if flags else None)


def pins_of(cls: "type[VariantCase]") -> Pins | None:
    """None for a class that skips itself before it names an operator."""
    if cls not in _pins:
        _pins[cls] = _discover(cls)
    return _pins[cls]


def variants_of(pins: Pins) -> list[Variant]:
    """The variants to run; where the pins leave none, the one to report as skipped."""
    op = registry.op(pins.op_type)
    if pins.place is not None:
        registry.place(pins.place)
    registered = registered_variants(op)
    if pins.library is not None:
        registry.require_library(pins.library)
    if allowed := [variant for variant in registered if pins.allow(variant)]:
        return allowed
    library = pins.library or "plain"
    homes = [*(variant[:2] for variant in registered), *_HOMES]
    home = next((place for place, name in homes if name == library), "cpu")
    return [Variant(pins.place or home, library, FLOAT32 if pins.dtype is None else pins.dtype)]


def dtype_markers(cls: "type[VariantCase]", op: Op, variant: Variant) -> list[str]:
    """The `out_dtype` that the class gives this variant, for operators that have one."""
    if "out_dtype" not in op.attributes:
        return []
    test, _ = _rehearse(cls, variant)
    return out_dtype_markers(op, test._declared().attrs or {})


def out_dtype_markers(op: Op, attrs: Mapping[str, Any]) -> list[str]:
    # A bad value is reported when the test runs.
    with contextlib.suppress(KeyError, TypeError, ValueError):
        return [as_dtype(op.attributes["out_dtype"].parse(attrs["out_dtype"])).name]
    return []


def _discover(cls: "type[VariantCase]") -> Pins | None:
    """Whatever stays the same under two different dtypes is fixed by the class."""
    partial: dict[DType, VariantCase] = {}  # these named the operator, but did not get through
    for place, library in _offers():  # past the first only for a setUp that skips most variants
        whole: dict[DType, VariantCase] = {}
        errors = []
        for dtype in FLOATS:
            test, error = _rehearse(cls, Variant(_Offered(place), _Offered(library), dtype))
            if error is None:
                whole[dtype] = test
            elif test.op_type is not None:
                partial[dtype] = test
            elif not isinstance(error, _SKIPS):
                errors.append(error)
            if len(whole) == 2:
                break
        if whole or partial:
            return _fixed_in(whole or partial)
        if errors:
            raise errors[0]
    return None


def _offers() -> Iterator[tuple[str, str]]:
    yield from _HOMES
    yield from itertools.product(registry.place_names(), registry.library_names())


def _fixed_in(tests: "Mapping[DType, VariantCase]") -> Pins:
    first = Pins.of(next(iter(tests.values())))
    op = registry.op(first.op_type)
    declared = {Pins.of(test).dtype for test in tests.values()}
    if first.dtype is not None and len(declared) == 1 and declared != set(tests):
        return first
    built = {_data_dtype(op, test) for test in tests.values()}
    return replace(first, dtype=built.pop() if len(built) == 1 < len(tests) else None)


def _data_dtype(op: Op, test: "VariantCase") -> DType | None:
    """The variant dtype that the instance's data implies, if it has built any."""
    test = test._declared()
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        if op.dtype_attribute is None:
            return as_dtype(on_host(test.inputs[op.inputs[0]]).dtype)
        attribute, attrs = op.attributes[op.dtype_attribute], test.attrs or {}
        # Expected outputs were written for one dtype, so they fix the default one.
        if op.dtype_attribute in attrs or test.outputs:
            return as_dtype(attribute.parse(attrs.get(op.dtype_attribute, attribute.default)))
    return None


def _rehearse(
    cls: "type[VariantCase]", offer: Variant
) -> "tuple[VariantCase, BaseException | None]":
    """A throwaway instance after setUp. What it raises is raised again when its tests run."""
    test, error = _set_up(cls, offer)
    if error is not None and not isinstance(error, _SKIPS):  # it may need setUpClass
        try:
            cls.setUpClass()
            test, error = _set_up(cls, offer)
            cls.tearDownClass()
        except (Exception, *_SKIPS) as class_error:
            error = class_error
        cls.doClassCleanups()
    return test, error


def _set_up(cls: "type[VariantCase]", offer: Variant) -> "tuple[VariantCase, BaseException | None]":
    test = cls(next(iter(unittest.TestLoader().getTestCaseNames(cls)), "runTest"))
    test._offer(offer)
    error = None
    try:
        with np.errstate(all="ignore"):
            test._prepare(seed=0)
            test.setUp()
            with contextlib.suppress(Exception):  # it may expect a test to have run
                test.tearDown()
    except (Exception, *_SKIPS) as raised:
        error = raised
    test.doCleanups()
    return test, error
