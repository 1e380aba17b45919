"""The state of the stand-in for CUDA's runtime library: modules, allocations and launches.

cudart.cpp calls `dispatch`. The state lasts as long as the process, as the libraries that
registered it do.
"""

import contextlib
import ctypes
import re
import struct
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from optest_kernels.core.cuda_launch import Launch
from optest_kernels.core.errors import UnsupportedError

from .. import launching
from ..executable import POISON, Arguments, Executable, Pointer, demangled
from ..findings import Finding
from ..ptx.load import LoadedModule
from ..worker import Checks
from . import device, stored_pointers

_Array = np.ndarray[Any, Any]
_ADDRESS = struct.Struct("=Q")
_FATBIN_WRAPPER = struct.Struct("=8xQ")  # a magic number and a version, then the fatbin's address
_FATBIN_HEADER = struct.Struct("=6xHQ")  # the sizes of the header and of what follows it
_ALLOCATION_ALIGNMENT = 256  # cudaMalloc's


@dataclass
class _Module:
    ptx: str
    sources: Mapping[str, str]

    @cached_property
    def loaded(self) -> LoadedModule:
        return LoadedModule(self.ptx, self.sources)


@dataclass
class _Symbol:
    module: _Module
    name: str
    opted_shared_bytes: int = 0

    @cached_property
    def kernel(self) -> Executable:
        spelt = re.sub(r"^void |\([^()]*\)$", "", demangled(self.name))
        return self.module.loaded.kernel(self.name, spelt)


class _Matrix(NamedTuple):
    address: int
    leading_dimension: int
    transposed: bool


@dataclass
class Runtime:
    sources: Mapping[str, str] = field(default_factory=dict)  # of the library being loaded
    on_error: Callable[[Exception], None] = lambda error: None  # before it unwinds the host code
    _modules: list[_Module] = field(default_factory=list)
    _symbols: dict[int, _Symbol] = field(default_factory=dict)  # by the host's address for each
    _allocations: dict[int, _Array] = field(default_factory=dict)
    _lent: list[_Array] = field(default_factory=list)

    def add_module(self, wrapper: int) -> int:
        (fatbin,) = _FATBIN_WRAPPER.unpack(ctypes.string_at(wrapper, _FATBIN_WRAPPER.size))
        size = sum(_FATBIN_HEADER.unpack(ctypes.string_at(fatbin, _FATBIN_HEADER.size)))
        ptx = re.search(rb"\.version \d[^\0]*", ctypes.string_at(fatbin, size))
        self._modules.append(_Module(ptx[0].decode(errors="replace") if ptx else "", self.sources))
        return len(self._modules)

    def add_symbol(self, host_address: int, module: int, name: str) -> None:
        self._symbols[host_address] = _Symbol(self._modules[module - 1], name)

    def allow_shared(self, stub: int, size: int) -> None:
        self._symbols[stub].opted_shared_bytes = size

    def variable(self, shadow: int) -> int:
        if shadow not in self._symbols:
            raise ValueError("a CUDA symbol must be a __device__ or __constant__ variable itself")
        symbol = self._symbols[shadow]
        return self._keep(symbol.module.loaded.variable(symbol.name))

    def allocate(self, size: int) -> int:
        if not 0 < size <= device.MEMORY_BYTES:
            return 0
        memory = np.full(size + _ALLOCATION_ALIGNMENT, POISON, np.uint8)
        return self._keep(memory[-memory.ctypes.data % _ALLOCATION_ALIGNMENT :][:size])

    def adopt(self, address: int, size: int) -> None:
        self._keep(_bytes_at(address, size))

    def release(self, address: int) -> None:
        if self._allocations.pop(address, None) is None:
            raise _finding("cudaFree", f"{address:#x} is not allocated, or was freed already")

    def lend(self, array: _Array) -> int:
        """Let kernels reach a tensor's memory, until `lending` ends."""
        self._lent.append(array)
        return int(array.ctypes.data)

    @contextlib.contextmanager
    def lending(self) -> Iterator[None]:
        before = len(self._lent)
        try:
            yield
        finally:
            del self._lent[before:]

    def require_inside(self, function: str, size: int, address: int, on_device: bool) -> None:
        """An address in no allocation may be the host's own, whose bounds are unknown."""
        array = self._array_at(address, or_at_its_end=False)
        if array is None and size and (on_device or not address):
            raise _finding(
                function,
                f"{address:#x} is outside every buffer on the device: it is null, freed, past"
                " the end of one, or the host's",
            )
        if array is not None and (offset := address - array.ctypes.data) + size > array.nbytes:
            raise _finding(
                function, f"{size} bytes from byte {offset} overrun a buffer of {array.nbytes}"
            )

    def configured(
        self, stub: int, grid: Sequence[int], block: Sequence[int], shared: int
    ) -> tuple[Executable, Launch]:
        if stub not in self._symbols:
            raise UnsupportedError("a launch of something that is no __global__ function")
        symbol = self._symbols[stub]
        kernel = symbol.kernel
        return kernel, Launch.of(kernel.name, grid, block, shared, symbol.opted_shared_bytes)

    def launch(
        self, stub: int, grid: Sequence[int], block: Sequence[int], shared: int, arguments: int
    ) -> None:
        __tracebackhide__ = True
        kernel, launch = self.configured(stub, grid, block, shared)
        symbol = self._symbols[stub]
        sizes = symbol.module.loaded.parameter_sizes(symbol.name)
        addresses = (ctypes.c_size_t * len(sizes)).from_address(arguments)
        values = list(map(ctypes.string_at, addresses, sizes))
        checks = Checks(launching.default_timeout())
        run = partial(launching.rehearse, kernel, launch, checks=checks)
        packed = Arguments(values, self._pointers(values))
        with device.recorded_launch():
            stored_pointers.rehearse(run, kernel, packed, self._buffers()).deliver()
        sys.stdout.flush()

    def gemm(self, m: int, n: int, k: int, alpha: float, beta: float, *given: Any) -> None:
        """cuBLAS's C = alpha A B + beta C in float32. It does not read C where beta is 0."""
        shapes = [(m, k), (k, n), (m, n)]
        a, b, c = (self._matrix(_Matrix(*x), *s) for x, s in zip(given, shapes, strict=True))
        with np.errstate(all="ignore"):
            c[...] = alpha * (a @ b) + (beta * c if beta else 0)

    def _matrix(self, matrix: _Matrix, rows: int, columns: int) -> _Array:
        address, step, transposed = matrix
        if transposed:
            return self._matrix(_Matrix(address, step, False), columns, rows).T
        if step < max(rows, 1):
            raise ValueError(f"cublasSgemm: a leading dimension of {step} for {rows} rows")
        size = 4 * ((columns - 1) * step + rows) if rows and columns else 0
        self.require_inside("cublasSgemm", size, address, on_device=True)
        return np.ndarray((rows, columns), np.float32, _bytes_at(address, size), 0, (4, 4 * step))

    def _buffers(self) -> list[_Array]:
        return [*self._lent, *self._allocations.values()]

    def _keep(self, array: _Array) -> int:
        self._allocations[array.ctypes.data] = array.view("V1")
        return int(array.ctypes.data)

    def _pointers(self, values: Sequence[bytes]) -> list[Pointer]:
        """Parameters have no types here, so any aligned word that points into a buffer counts."""
        pointers = []
        for position, value in enumerate(values):
            for offset in range(0, len(value) - _ADDRESS.size + 1, _ADDRESS.size):
                (address,) = _ADDRESS.unpack_from(value, offset)
                if (array := self._array_at(address, or_at_its_end=True)) is not None:
                    pointers.append(Pointer(f"args[{position}]", array, False, position, offset))
        return pointers

    def _array_at(self, address: int, *, or_at_its_end: bool) -> _Array | None:
        """Of several, as views of one tensor are, the one that reaches furthest."""
        holding = [
            array
            for array in self._buffers()
            if address and 0 <= address - array.ctypes.data < array.nbytes + or_at_its_end
        ]
        return max(holding, key=lambda x: (x.ctypes.data + x.nbytes, x.nbytes), default=None)


def _bytes_at(address: int, size: int) -> _Array:
    return np.asarray((ctypes.c_uint8 * size).from_address(address))


def _finding(function: str, summary: str) -> Finding:
    finding = Finding(f"{function}: {summary}")
    finding.kind, finding.kernel = "out_of_bounds", function
    return finding


RUNTIME = Runtime()


def dispatch(function: str, *arguments: Any) -> Any:
    __tracebackhide__ = True
    try:
        return getattr(RUNTIME, function)(*arguments)
    except Exception as error:
        RUNTIME.on_error(error)
        raise
