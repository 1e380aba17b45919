"""The place `cuda` with no GPU: real CuPy arrays over host memory, and work done by stand-ins.

Our kernels run in the emulator, from the very bytes that the driver would be given. Work on a
stream that is being captured is put off until its graph is launched. Touching freed memory fails.
"""

import contextlib
import ctypes
import types
import weakref
from functools import partial

import numpy as np
import pytest
from support.cudnn_on_host import cudnn_functions

from optest.emulator.place import EMULATED
from optest_kernels.backends.cuda.function import queue_launch
from optest_kernels.backends.cudnn import library
from optest_kernels.core.cuda_launch import Launch
from optest_kernels.ops.matmul.cublas import DATA_TYPES

cupy = pytest.importorskip("cupy")
from benchmarks.gpu import stubs  # noqa: E402

ALIGNMENT = 256  # of what cudaMalloc returns


class Gpu:
    def __init__(self):
        self.blocks = weakref.WeakValueDictionary()  # by id
        self.streams = [Stream(self, 0)]  # the last is current
        self.kernels = []
        self.queued = 0  # calls of the driver or of a library that put work on a stream

    def allocate(self, size):
        block = np.full(size + ALIGNMENT, 0xFF, np.uint8)  # NaN in every floating dtype
        self.blocks[id(block)] = block
        return stubs.pointer_to(block.ctypes.data + -block.ctypes.data % ALIGNMENT, size, block)

    def memory_at(self, address):
        """The bytes from `address` to the end of its allocation."""
        for block in self.blocks.values():
            if 0 <= address - block.ctypes.data < block.size:
                return block[address - block.ctypes.data :]
        raise AssertionError(f"{address:#x} is in no live allocation")

    def on_host(self, array):
        if not array.size:
            return np.empty(array.shape, array.dtype)
        return np.ndarray(
            array.shape, array.dtype, self.memory_at(array.data.ptr), 0, array.strides
        )

    def send(self, host):
        array = cupy.empty(host.shape, host.dtype)
        self.on_host(array)[...] = host
        return array

    def queue(self, stream, work):
        current = self.streams[-1]
        assert stream == current.ptr, "the work went to another stream than the current one"
        self.queued += 1
        return work() if current.captured is None else current.captured.append(work)

    def function(self, program, kernel, device):
        self.kernels.append(emulated := EMULATED.function(program, kernel))
        launch = partial(queue_launch, len(self.kernels) - 1)
        launch.signature = emulated.signature
        return launch

    def launch_kernel(self, number, *shape_and_rest):
        *shape, shared, stream, table, _ = shape_and_rest
        kernel = self.kernels[number]
        parameters = kernel.signature.parameters
        addresses = (ctypes.c_void_p * len(parameters)).from_address(table)
        values = [ctypes.string_at(at, p.size) for at, p in zip(addresses, parameters, strict=True)]

        def argument(value, parameter):
            address = int.from_bytes(value, "little") if parameter.is_pointer else 0
            return self.memory_at(address) if address else value

        launch = Launch(tuple(shape[:3]), tuple(shape[3:]), shared)
        self.queue(stream, lambda: kernel(launch, list(map(argument, values, parameters))))

    def memset(self, address, value, size, stream):
        self.queue(stream, lambda: self.memory_at(address)[:size].fill(value))

    def memcpy(self, to, source, size, kind, stream):
        self.queue(stream, partial(ctypes.memmove, to, source, size))

    def gemm(self, handle, turn_a, turn_b, m, n, k, alpha, *rest):
        """cublasGemmStridedBatchedEx, whose matrices are column-major."""
        a, b, (beta, *c), (batch, compute, _) = rest[:4], rest[4:8], rest[8:13], rest[13:]
        factor = ctypes.c_double if compute == stubs.Cublas.CUBLAS_COMPUTE_64F else ctypes.c_float
        assert (factor.from_address(alpha).value, factor.from_address(beta).value) == (1, 0)

        def matrices(rows, columns, turned, address, code, leading, batch_stride):
            (dtype,) = (dtype for dtype, own in DATA_TYPES.items() if own == code)
            steps = (batch_stride, leading, 1) if turned else (batch_stride, 1, leading)
            strides = [step * dtype.itemsize for step in steps]
            return np.ndarray((batch, rows, columns), dtype, self.memory_at(address), 0, strides)

        product = matrices(m, k, turn_a, *a).astype(float) @ matrices(k, n, turn_b, *b)
        matrices(m, n, False, *c)[...] = product

    def cudnn_function(self, stand_in, name):
        def queued(*arguments):
            given = dict(zip(library.parameters(name), arguments, strict=True))
            if name == "SetStream":
                self.cudnn_stream = given["streamId"]
                return 0
            # As cuDNN does, read the addresses now, however late the work runs.
            values = [each.value if type(each) is ctypes.c_void_p else each for each in arguments]
            arrays = [each for each in arguments if type(each) is ctypes.c_void_p and each.value]
            addresses = [each.value for each in arrays]

            def work():
                for address in addresses:
                    self.memory_at(address)
                return stand_in(name)(*values)

            return self.queue(self.cudnn_stream, work)

        does_work = name == "SetStream" or any("alpha" in p for p in library.parameters(name))
        return queued if does_work else stand_in(name)


class Stream:
    def __init__(self, gpu, ptr=None, non_blocking=False):
        self.gpu, self.ptr, self.captured = gpu, id(self) if ptr is None else ptr, None

    def __enter__(self):
        self.gpu.streams.append(self)

    def __exit__(self, *error):
        self.gpu.streams.pop()

    def is_capturing(self):
        return self.captured is not None

    def begin_capture(self):
        assert self.ptr, "the default stream cannot be captured"
        self.captured = []

    def end_capture(self):
        gpu, captured, self.captured = self.gpu, self.captured, None
        return types.SimpleNamespace(
            launch=lambda: gpu.queue(gpu.streams[-1].ptr, lambda: [work() for work in captured])
        )


class Pool:
    """Like CuPy's, it keeps what it allocated for as long as it lives."""

    def __init__(self, gpu):
        self.gpu, self.held = gpu, []

    def malloc(self, size):
        self.held.append(self.gpu.allocate(size))
        return self.held[-1]


@contextlib.contextmanager
def gpu_on_host():
    if reason := library.missing() or EMULATED.missing():
        pytest.skip(reason)
    gpu = Gpu()

    def synchronize():
        assert not gpu.streams[-1].is_capturing(), "waiting is illegal during a capture"

    with cudnn_functions() as cudnn:
        replacements = {
            "cupy.asarray": gpu.send,
            "cupy.copyto": lambda to, source: np.copyto(gpu.on_host(to), gpu.on_host(source)),
            "cupy.ndarray.get": lambda array: gpu.on_host(array).copy(),
            "cupy.ndarray.copy": lambda array, order="C": gpu.send(gpu.on_host(array)),
            "cupy.cuda.Stream": partial(Stream, gpu),
            "cupy.cuda.MemoryPool": partial(Pool, gpu),
            "cupy.cuda.get_current_stream": lambda device=0: gpu.streams[-1],
            "cupy.cuda.driver.launchKernel": gpu.launch_kernel,
            "cupy.cuda.runtime.memsetAsync": gpu.memset,
            "cupy.cuda.runtime.memcpyAsync": gpu.memcpy,
            "cupy.cuda.runtime.deviceSynchronize": synchronize,
            "benchmarks.gpu.stubs.Cublas.gemmStridedBatchedEx": gpu.gemm,
            "optest_kernels.backends.cuda.place._multiprocessors": lambda device: 2,
            "optest_kernels.backends.cuda.place._function": gpu.function,
            "optest_kernels.backends.cudnn.library._function": partial(gpu.cudnn_function, cudnn),
        }
        with stubs.stubbed(replacements), cupy.cuda.using_allocator(gpu.allocate):
            yield gpu
