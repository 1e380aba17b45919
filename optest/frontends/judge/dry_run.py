"""Runs a solution's host code at sizes too large to emulate, on tensors that hold no values.

Each launch is checked as the driver would check it, and then skipped.
"""

import contextlib
import itertools
import traceback
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from optest.emulator import launching
from optest.emulator.host import extensions
from optest.emulator.host.runtime import RUNTIME
from optest.emulator.host.torch_device import CUDA

from .problem import OnDevice

_MOST_LAUNCHES = 1000  # a loop over a real batch repeats itself long before this
_ON_THE_DEVICE = {torch.Tensor.is_cuda.__get__: True, torch.Tensor.device.__get__: CUDA}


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


def refusal_on_shapes_alone(build: Callable[[], tuple[Any, Callable[[], Any]]]) -> str | None:
    """Why the driver, or a check in the solution's C++, refuses the call. None if neither does."""
    refusals, launches = [], itertools.count()

    def launch(stub: int, grid: Any, block: Any, shared: int, _: int) -> None:
        try:
            launching.require_launchable(*RUNTIME.configured(stub, grid, block, shared))
        except ValueError as refusal:
            refusals.append(str(refusal))
        if refusals or next(launches) > _MOST_LAUNCHES:
            raise _Enough

    stand_ins = dict.fromkeys(("allocate", "require_inside"), mock.Mock(side_effect=_Enough))
    with (
        mock.patch.dict(vars(RUNTIME), stand_ins, launch=launch, gemm=lambda *_: None),
        torch.device("meta"),
        _WithoutValues("meta"),
        contextlib.suppress(_Enough),
    ):
        try:
            model, get_inputs = build()
            model(*get_inputs())
        except Exception as error:
            *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
            if type(error) is RuntimeError and innermost.f_globals is vars(extensions):
                refusals.append(f"its own check fails: {error}")
    return refusals[0] if refusals else None
