"""A user's CUDA source: on the GPU for CuPy arrays, and emulated for NumPy's and torch's."""

import math
import numbers
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from optest_kernels.core import registry
from optest_kernels.core.cuda_launch import Extent, Launch, LaunchingPlace
from optest_kernels.core.cuda_program import Program
from optest_kernels.core.errors import UnsupportedError

from . import tensors
from .function import EmulatedFunction, user_function
from .host.device import recorded_launch
from .place import EMULATED

_FILENAME = "source.cu"  # what messages call the code
_INCLUDE_OPTION = re.compile(r"(?:-I|--include-path[= ])\s*(.+)")


class RawKernel:
    """Called as `cupy.RawKernel` is, with arguments checked against the C++ signature.

    `name` is any name expression: "scale", "ns::scale" or "scale<float, 4>"; the kernel need not
    be `extern "C"`. `options` are NVRTC's; the emulator always compiles for sm_80.
    `check_races` and `timeout` (CPU seconds for one block) concern the emulator alone.
    """

    def __init__(
        self,
        code: str,
        name: str,
        options: Iterable[str] = (),
        backend: str = "nvrtc",
        *,
        check_races: bool = True,
        timeout: float | None = None,
    ) -> None:
        self.code, self.name = _text("code", code), _text("name", name).strip()
        if backend != "nvrtc":
            raise ValueError(f"RawKernel: backend={backend!r}; only 'nvrtc' is supported")
        if isinstance(options, str):
            raise TypeError(f"RawKernel: options must be a tuple of strings, not {options!r}")
        self.options = tuple(_text("each option", option) for option in options)
        if not re.fullmatch(r"&?[\w:\s]+(<.*>)?", self.name):
            raise ValueError(f"RawKernel: name={name!r} is not like 'scale' or 'scale<float>'")
        if timeout is not None and not (
            isinstance(timeout, numbers.Real) and 0 < timeout < math.inf
        ):
            raise ValueError(f"RawKernel: timeout={timeout!r} must be a positive number of seconds")
        self.max_dynamic_shared_size_bytes = 0  # as in CuPy, raise it to use more than 48 KiB
        self._check_races, self._timeout = check_races, timeout
        self._program = _program(self.code, self.name, self.options)
        self._emulated: EmulatedFunction | None = None

    def __repr__(self) -> str:
        return f"<optest.RawKernel {self.name}>"

    def __call__(
        self, grid: Extent, block: Extent, args: Sequence[Any], *, shared_mem: int = 0
    ) -> None:
        __tracebackhide__ = True
        if not isinstance(args, tuple | list):
            raise TypeError(f"{self.name}: args must be a tuple, not {type(args).__name__}")
        launch = Launch.of(self.name, grid, block, shared_mem, self.max_dynamic_shared_size_bytes)
        gpu = registry.place("cuda")
        if on_gpu := [value for value in args if gpu.owns(value)]:  # pragma: needs a device
            assert isinstance(gpu, LaunchingPlace)
            self._run_on_gpu(gpu, on_gpu, launch, args)
        else:
            self._emulate(launch, args)

    def _emulate(self, launch: Launch, args: Sequence[Any]) -> None:
        __tracebackhide__ = True
        if self._emulated is None:
            self._emulated = user_function(self._program, self._check_races, self._timeout)
        arrays = [tensors.as_array(value) if tensors.is_tensor(value) else value for value in args]
        arguments = self._emulated.signature.bind(arrays, EMULATED.is_array, convert=False)
        with recorded_launch(() if self._check_races else ("check_races=False",)):
            self._emulated(launch, arguments)

    def _run_on_gpu(  # pragma: needs a device
        self, gpu: LaunchingPlace, arrays: Sequence[Any], launch: Launch, args: Sequence[Any]
    ) -> None:
        if any(isinstance(value, np.ndarray) and value.size != 1 for value in args):
            raise TypeError(f"{self.name}: args mix NumPy and CuPy arrays; use one kind")
        with gpu.activate(arrays):
            if reason := gpu.missing():
                raise UnsupportedError(reason)
            function = gpu.function(self._program, self.name)
            function(launch, function.signature.bind(args, gpu.is_array, convert=False))


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"RawKernel: {what} must be a string, not {type(value).__name__}")
    return value


def _program(code: str, name: str, options: Sequence[str]) -> Program:
    joined: list[str] = []
    for option in options:
        if joined and joined[-1] in ("-I", "-D", "-U"):  # given as two words
            joined[-1] += option
        else:
            joined.append(option)
    includes = [match for option in joined if (match := _INCLUDE_OPTION.fullmatch(option))]
    folders = tuple(Path(match[1]).absolute() for match in includes)
    others = tuple(option for option in joined if not _INCLUDE_OPTION.fullmatch(option))
    # As an editor on Windows saves it.
    text = code.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return Program(text, _FILENAME, (name,), folders, others)
