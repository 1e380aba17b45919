"""A kernel compiled for one GPU, and launched through CuPy's binding of the driver."""

import ctypes
import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ...core import cuda_recording, nvrtc
from ...core.cuda_launch import Launch
from ...core.cuda_program import Program
from ...core.cuda_signature import Argument


class DeviceFunction:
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
        queue_launch(self._kernel.kernel.ptr, launch, arguments)


def queue_launch(function: int, launch: Launch, arguments: Sequence[Argument]) -> None:
    """Call cuLaunchKernel, which takes an array of the arguments' addresses and copies them."""
    from cupy import cuda

    cuda.Device().use()  # a thread that has only used pooled memory has no context yet
    values: list[Any] = [
        ctypes.create_string_buffer(each)
        if type(each) is bytes
        else cuda_recording.pointer(each.data.ptr)
        for each in arguments
    ]
    table = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    step = partial(
        cuda.driver.launchKernel,
        function,
        *launch.grid,
        *launch.block,
        launch.shared_bytes,
        cuda.get_current_stream().ptr,
        ctypes.addressof(table),
        0,  # no extra options
    )
    vars(step)["buffers"] = values, table  # the step has only their addresses, so keep them alive
    cuda_recording.queue(step)
