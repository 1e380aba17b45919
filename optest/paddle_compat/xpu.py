"""Paddle's XPU tests: a wrapper of nested classes, copied once for each dtype."""

import inspect
import os
import unittest
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np

from optest.adapters import xpu
from optest_kernels.core import registry
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, STANDARD_DTYPES

from . import core, operators
from .case import OpTest
from .helpers import OpTestTool

T = TypeVar("T")

type_dict_str_to_numpy = {
    dtype.name: np.uint16 if dtype == BFLOAT16 else dtype.type for dtype in STANDARD_DTYPES
}


class XPUOpTest(OpTest):
    """Runs on the place `xpu` or skips; never on the CPU."""

    use_xpu = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if reason := registry.place("xpu").missing():
            unittest.skip(reason)(cls)


class XPUOpTestWrapper:
    op_name: str
    use_dynamic_create_class = False

    def dynamic_create_class(self) -> tuple[Any, list[Any]]:
        """A base class, and a (name, attributes) pair for each class to derive from it."""
        return None, []


def get_xpu_op_support_types(op_name: str, dev_id: int = 0) -> list[str]:
    """The dtypes of any generation, and never none: a class that is not made shows no skip."""
    name = operators.our_name(op_name.removesuffix("_grad"))
    offered = xpu.supported_dtypes(name, xpu.GENERATIONS[-1])
    return [dtype.name for dtype in offered or (FLOAT32, FLOAT16)]


def create_test_class(
    func_globals: dict[str, Any],
    test_class: type[XPUOpTestWrapper],
    test_type: str,
    test_grad: bool = True,
    ignore_device_version: Collection[core.XPUVersion] = (),
    test_device_version: Collection[core.XPUVersion] = (),
) -> None:
    """Add each class nested in `test_class` to `func_globals`, as NAME_TYPE."""
    wrapper = test_class()
    nested = inspect.getmembers(test_class, _is_test_case)
    recipes: list[tuple[str, type, dict[str, Any]]] = [(name, base, {}) for name, base in nested]
    if wrapper.use_dynamic_create_class:
        base, derived = wrapper.dynamic_create_class()
        recipes += [(name, base, attributes) for name, attributes in derived]
    shared = {
        "in_type": type_dict_str_to_numpy[test_type],
        "in_type_str": test_type,
        "__module__": func_globals.get("__name__", __name__),
    }
    skip_if_excluded = _for_versions(test_device_version, ignore_device_version)
    for name, base, attributes in recipes:
        typed = f"{name}_{test_type}"
        func_globals[typed] = skip_if_excluded(type(typed, (base,), {**attributes, **shared}))


def check_run_big_shape_test() -> Callable[[T], T]:
    wanted = os.environ.get("FLAGS_xpu_big_shape_test")  # noqa: SIM112  Paddle's spelling
    return OpTestTool.skip_if(not wanted, "a large shape; set FLAGS_xpu_big_shape_test=1 to run it")


def _is_test_case(member: object) -> bool:
    return isinstance(member, type) and issubclass(member, unittest.TestCase)


def _for_versions(
    wanted: Collection[core.XPUVersion], ignored: Collection[core.XPUVersion]
) -> Callable[[T], T]:
    version = core.get_xpu_device_version()
    excluded = version in ignored or (wanted and version not in wanted)
    return OpTestTool.skip_if(
        excluded and core.is_compiled_with_xpu(), f"the test leaves out {version.name}"
    )
