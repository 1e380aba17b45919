"""A driver for Triton. Triton compiles for sm_80 as it always does, and the PTX runs here."""

import collections
import contextlib
import copy
import functools
import hashlib
import itertools
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import get_cache_manager
from triton.runtime.errors import OutOfResources, PTXASError

from optest_kernels.core.cuda_launch import MAX_THREADS, Launch
from optest_kernels.core.errors import UnsupportedError

from .. import launching, tensors, worker
from ..executable import SHARED_LIMIT, Arguments, Executable, Pointer
from ..ptx.load import LoadedModule
from ..worker import Checks, Order, Outcome, Races
from . import device, stored_pointers
from .torch_device import CUDA, device_memory, is_on_host
from .tuning import Tuning

_DEVICE_KEY = -1  # Triton keeps compiled kernels by device, and no real one has this number
_LONGEST_FILE_NAME = 150  # of a kernel in Triton's cache
_FLOATS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp64": np.float64}
_REGISTERS_PER_THREAD = 32  # the most that leaves a multiprocessor full; they are not counted
_UNUSABLE = (OutOfResources, CompileTimeAssertionFailure, PTXASError)  # as the autotuner skips


@contextlib.contextmanager
def installed(tuning: Tuning) -> Iterator[None]:
    run, source_hash = Autotuner.run, ASTSource.hash
    tuned: dict[Any, set[Any]] = collections.defaultdict(set)  # each autotuner's keys so far

    def run_chosen(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        """Timings here would mean nothing, so `tuning` says which configuration runs."""
        __tracebackhide__ = True
        tuner = copy.copy(original := tuner)
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        configurations = tuner.prune_configs(kwargs) if tuner.configs[1:] else tuner.configs
        for configuration in tuning.in_order(configurations):
            original.best_config, name = configuration, tuner.base_fn.__name__
            tuning.chosen[name] = str(configuration)
            # Given a choice, Triton makes its trial runs, with the hooks that undo them.
            tuner.configs = [configuration] * min(len(configurations), 2)
            tuner.prune_configs = lambda kwargs: tuner.configs
            tuner.cache, tuner.cache_results = dict.fromkeys(tuned[original], configuration), False
            tuner.do_bench = _one_trial()
            try:
                result = run(tuner, *args, **kwargs)
            except _UNUSABLE as error:
                refusal = error
            else:
                tuned[original].update(tuner.cache)
                return result
        raise refusal

    def located_hash(source: Any) -> str:
        """Triton's cache ignores where a kernel lies, though the PTX names its files. A finding
        would then quote another checkout, or one that is gone. The import path stands for the
        files of the functions that the kernel calls."""
        key = source_hash(source), source.fn.fn.__code__.co_filename, sys.path
        return hashlib.sha256(repr(key).encode()).hexdigest()

    with (
        mock.patch.object(triton.runtime.driver, "_active", _Driver()),
        mock.patch.object(Autotuner, "run", run_chosen),
        mock.patch.object(ASTSource, "hash", located_hash),
    ):
        yield


def _one_trial() -> Callable[..., list[float]]:
    """Stands in for timing. On a GPU the trials run on the caller's own tensors, which spoils those
    that a kernel updates, unless `restore_value` or `reset_to_zero` names them. One shows that."""
    turns = itertools.count()

    def bench(launch: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
        __tracebackhide__ = True
        if not next(turns):
            launch()
        return [0.0] * len(quantiles)

    return bench


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature, self._metadata = source.signature, metadata
        self._module = _module(metadata.hash, source.name)

    def __call__(self, *call: Any) -> None:
        """`call` is the grid, six things of the real driver's, and then the kernel's arguments."""
        __tracebackhide__ = True
        grid, values = call[:3], call[9:]
        if 0 in grid:
            return
        (kernel, launch), packed = self.configured(grid), self._pack(values)
        with device.recorded_launch():
            # A table of addresses is a tensor of 64-bit integers.
            has_table = any(x.array.dtype in (np.int64, np.uint64) for x in packed.pointers)
            run = functools.partial(_run, kernel, launch)
            if has_table:
                stored_pointers.rehearse(run, kernel, packed, device_memory()).deliver()
            else:
                run(packed).deliver()

    def configured(self, grid: Sequence[int]) -> tuple[Executable, Launch]:
        name, threads = self._metadata.name, self._metadata.num_warps * device.WARP_SIZE
        kernel = self._module.kernel(name, name)
        room = SHARED_LIMIT - kernel.static_shared_bytes
        return kernel, Launch.of(name, grid, threads, self._metadata.shared, room)

    def _pack(self, given: tuple[Any, ...]) -> Arguments:
        if self._metadata.global_scratch_size:
            raise UnsupportedError("the CUDA emulator does not support Triton's global scratch")
        sizes = self._module.parameter_sizes(self._metadata.name)
        values = [bytes(size) for size in sizes]  # those left over are Triton's scratch pointers
        pointers = []
        passed = (
            parameter
            for (name, kind), value in zip(self._signature.items(), given, strict=True)
            for parameter in _parameters(name, kind, value)
        )
        for position, (name, kind, value) in enumerate(passed):
            if kind.startswith("*") and hasattr(value, "data_ptr"):
                tensor = value if tensors.is_tensor(value) else value.base  # of triton.reinterpret
                if tensor.numel() and is_on_host(tensor):
                    raise ValueError(
                        f"{self._metadata.name}: the pointer argument {name} cannot be accessed"
                        " from Triton, since it is a CPU tensor"
                    )
                array = tensors.span(tensor)
                pointers.append(Pointer(name, array, kind.startswith("*k"), position))
                values[position] = struct.pack("=Q", array.ctypes.data)
            elif kind in _FLOATS:
                with np.errstate(over="ignore"):
                    values[position] = np.array(value, _FLOATS[kind]).tobytes()
            else:
                values[position] = struct.pack("=Q", int(value or 0) % 2**64)[: sizes[position]]
        return Arguments(values, pointers)


def _parameters(name: str, kind: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
    """The parameters of the PTX that one argument turns into."""
    if isinstance(kind, tuple):
        for index, part in enumerate(zip(kind, value, strict=True)):
            yield from _parameters(f"{name}[{index}]", *part)
    elif kind.startswith("tensordesc"):
        base, *numbers = triton.backends.driver.decompose_descriptor(value)
        yield from [(name, "*", base), *((name, "int", number) for number in numbers)]
    elif kind != "constexpr":
        yield name, kind, value


@functools.cache
def _module(key: str, name: str) -> LoadedModule:
    path = get_cache_manager(key).get_file(f"{name[:_LONGEST_FILE_NAME]}.ptx")
    return LoadedModule(Path(path).read_text("utf-8"), {}, [Path(triton.__file__).parent])


def _run(kernel: Executable, launch: Launch, arguments: Arguments) -> Outcome:
    """Triton manages dynamic shared memory itself, and divides in lanes that a mask turns off.

    It also lets spare threads load copies of a small block and then drop them, which looks like
    a race with the thread that stores there. So a race within a program counts only if it has an
    effect: running the threads in another order must change the result. Backwards shows a missing
    barrier. Lockstep shows a lost update, which threads that run one at a time never lose.
    """
    __tracebackhide__ = True
    checks = Checks(launching.default_timeout(), Races.OUTSIDE_DYNAMIC_SHARED, division=False)
    outcome = worker.run(kernel, launch, arguments, checks)
    report = outcome.report or {}
    if "other_block" in report and report["other_block"] == report["block"]:
        tolerant = checks._replace(races=Races.BETWEEN_BLOCKS)
        first, *others = (
            launching.rehearse(kernel, launch, arguments, tolerant._replace(order=order))
            for order in Order
        )
        if all(other.contents == first.contents for other in others):
            return first
    return launching.without_finding(outcome, kernel, launch, checks)


def _refuse_timing(*args: Any, **kwargs: Any) -> Any:
    raise UnsupportedError("an emulated kernel cannot be timed")


class _Driver:
    """What Triton asks of a driver."""

    launcher_cls = Launcher
    utils = SimpleNamespace(
        get_device_properties=lambda index: {
            "max_shared_mem": SHARED_LIMIT,
            "max_num_regs": device.REGISTERS,
            "multiprocessor_count": device.MULTIPROCESSORS,
            "warpSize": device.WARP_SIZE,
        },
        # With no module to unload, a kernel needs no driver when it is collected after the block.
        load_binary=lambda *args: (None, None, _REGISTERS_PER_THREAD, 0, MAX_THREADS),
    )
    get_benchmarker = get_empty_cache_for_benchmark = _refuse_timing

    def get_current_target(self) -> Any:
        major, minor = device.CAPABILITY
        return GPUTarget("cuda", 10 * major + minor, device.WARP_SIZE)

    def get_current_device(self) -> int:
        return _DEVICE_KEY

    def get_current_stream(self, index: int) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return CUDA

    def get_device_interface(self) -> Any:
        return torch.cuda
