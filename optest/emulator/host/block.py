"""`optest.emulated_cuda()`."""

import contextlib
import importlib.util
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import toolchain
from .tuning import Tuning


class _Block(NamedTuple):
    tuning: Tuning
    device: Any  # an EmulatedDevice, whose module imports torch


_open_blocks: list[_Block] = []  # at most one: it patches torch and Triton for the whole process


def is_open() -> bool:
    return bool(_open_blocks)


@contextlib.contextmanager
def emulated_cuda() -> Iterator[Tuning]:
    """Inside, torch has a CUDA device, and Triton and C++ extensions launch in the emulator.

    The result's `configurations()` goes through those of the autotuned kernels. A block inside
    another is part of it; that is how a second thread gets the device too.
    """
    __tracebackhide__ = True
    with contextlib.ExitStack() as stack:
        if not _open_blocks:
            stack.enter_context(_opened())
        tuning, device = _open_blocks[0]
        stack.enter_context(device.in_this_thread())
        tuning.chosen.clear()
        try:
            yield tuning
        except AssertionError as error:
            while tuning.chosen:
                error.add_note("{} last ran with {}".format(*tuning.chosen.popitem()))
            raise


@contextlib.contextmanager
def _opened() -> Iterator[None]:
    toolchain.toolchain()  # which says what to install
    from . import extensions
    from .torch_device import EmulatedDevice

    block = _Block(Tuning(), EmulatedDevice())
    with contextlib.ExitStack() as stack:
        if importlib.util.find_spec("triton"):
            from . import triton_driver

            stack.enter_context(triton_driver.installed(block.tuning))
        stack.enter_context(extensions.installed())
        stack.enter_context(block.device.installed())
        _open_blocks.append(block)
        stack.callback(_open_blocks.clear)
        yield
