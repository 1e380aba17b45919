"""Calls a kernel in this process."""

import faulthandler
from collections.abc import Callable, Mapping
from functools import cache
from types import FunctionType
from typing import Any, Self

from optest.model.case import Case, Function
from optest.model.rounding import NDArray

from .buffers import private_memory

_STANDARD_ERROR = 2  # the descriptor, since a test runner replaces sys.stderr


class Runner:
    """Owns the calls of one kernel, and the memory that they get. Use it in a `with` block."""

    def __init__(self, case: Case) -> None:
        self._kernel = case.kernel_function

    def __enter__(self) -> Self:
        self._handles_faults = not faulthandler.is_enabled()
        if self._handles_faults:
            faulthandler.enable(_STANDARD_ERROR)
        return self

    def __exit__(self, *_: object) -> None:
        if self._handles_faults:
            faulthandler.disable()

    def allocate(self, size: int) -> NDArray:
        return private_memory(size)

    def call(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any], during: str) -> Any:
        """What the kernel returns or raises. `during` says which part of the check this is."""
        return _signpost(during)(self._kernel, arguments, keywords)


def _call(kernel: Function, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
    return kernel(*arguments, **keywords)


@cache
def _signpost(during: str) -> Callable[..., Any]:
    """`_call`, under a name that says what is running.

    No Python code can run after a fatal signal, but faulthandler prints each frame's name.
    """
    name = f"{during}: to survive a crash here, pass isolate=True or --optest-isolate"
    return FunctionType(_call.__code__.replace(co_name=name, co_qualname=name), globals())
