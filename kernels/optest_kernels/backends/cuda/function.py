"""A kernel compiled for one GPU, and launched through CuPy."""

import dataclasses
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...core.cuda_launch import Launch
from ...core.cuda_program import Program
from ...core.cuda_signature import Argument
from . import nvrtc


class DeviceFunction:  # pragma: needs a device
    def __init__(self, program: Program, kernel: str, architecture: str) -> None:
        import cupy

        # Alone, so that the first call waits for no other instance. CuPy offers its headers too.
        cupy_headers = f"-I{Path(cupy.__file__).parent / '_core' / 'include'}"
        alone = dataclasses.replace(
            program, kernels=(kernel,), options=(*program.options, cupy_headers)
        )
        compiled = nvrtc.compile_program(alone, architecture)
        self.signature = compiled.signatures[kernel]
        module = cupy.RawModule(path=str(compiled.cubin))
        self._kernel = module.get_function(compiled.symbols[kernel])
        self._opted_shared_bytes = 0

    def __call__(self, launch: Launch, arguments: Sequence[Argument]) -> None:
        """Queue the kernel on the current stream of the current device."""
        if launch.opted_shared_bytes > self._opted_shared_bytes:
            self._kernel.max_dynamic_shared_size_bytes = launch.opted_shared_bytes
            self._opted_shared_bytes = launch.opted_shared_bytes
        values = tuple([by_value(each) if type(each) is bytes else each for each in arguments])
        self._kernel(launch.grid, launch.block, values, shared_mem=launch.shared_bytes)


def by_value(data: bytes) -> Any:
    """What makes CuPy pass these bytes as they are: a structured array of one element."""
    return np.frombuffer(data, _record_of(len(data)))


@cache
def _record_of(size: int) -> np.dtype[Any]:
    return np.dtype([("bytes", np.uint8, size)])
