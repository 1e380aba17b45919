"""Runs a solution's host code at sizes too large to emulate, on tensors that hold no values.

Each launch is checked as the driver would check it, and then skipped.
"""

import contextlib
import importlib.util
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch

from optest.emulator import launching
from optest.emulator.host import extensions
from optest.emulator.host.runtime import RUNTIME
from optest.emulator.host.torch_device import CUDA

from .problem import OnDevice

_MOST_LAUNCHES = 1000  # a loop over a real batch repeats itself long before this
_ON_THE_DEVICE = {torch.Tensor.is_cuda.__get__: True, torch.Tensor.device.__get__: CUDA}
# Where the solution's Python and its C++ raise from, and where an extension's arguments are bound.
_OWN_MODULES = ("solution", extensions.__name__, "inspect")


class DryRun(NamedTuple):
    finished: bool = False
    raised: bool = False  # for any reason, which may be that the tensors have no values
    refusal: str | None = None  # by the driver, or by a check of the solution's own
    launches: int = 0


class _Enough(BaseException):
    """The rest cannot be run without values."""


class _WithoutValues(OnDevice):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.Tensor.item:
            raise _Enough
        if function in _ON_THE_DEVICE:
            return _ON_THE_DEVICE[function]
        return super().__torch_function__(function, types, args, kwargs)


def dry_run(build_and_call: Callable[[], object]) -> DryRun:
    refusals, launches = [], 0

    def check(configured: Callable[..., Any], *arguments: Any) -> None:
        nonlocal launches
        launches += 1
        try:
            launching.require_launchable(*configured(*arguments))
        except ValueError as refusal:
            refusals.append(str(refusal))
        if refusals or launches > _MOST_LAUNCHES:
            raise _Enough

    stand_ins = {
        **dict.fromkeys(("allocate", "require_inside"), mock.Mock(side_effect=_Enough)),
        "launch": lambda *arguments: check(RUNTIME.configured, *arguments[:-1]),
        "gemm": lambda *_: None,
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(vars(RUNTIME), stand_ins))
        if importlib.util.find_spec("triton"):
            from optest.emulator.host.triton_driver import Launcher

            def launch(launcher: Launcher, *call: Any) -> None:
                if 0 not in call[:3]:
                    check(launcher.configured, call[:3])

            stack.enter_context(mock.patch.object(Launcher, "__call__", launch))
        stack.enter_context(torch.device("meta"))
        stack.enter_context(_WithoutValues("meta"))
        try:
            build_and_call()
        except _Enough:
            return DryRun(refusal=next(iter(refusals), None), launches=launches)
        except Exception as error:
            *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
            is_own = innermost.f_globals.get("__name__") in _OWN_MODULES
            refusal = f"it raises {error!r:.300}" if is_own else None
            return DryRun(raised=True, refusal=refusal, launches=launches)
    return DryRun(not refusals, refusal=next(iter(refusals), None), launches=launches)
