"""The device: whether it is there, what it supports, and copies in and out.

optest imports this package even to list or collect, so pyopencl is imported only on use.
"""

import functools
import sys
from importlib import resources

import numpy as np

import optest

FLOATS = ("float64", "float32", "float16", "bfloat16")
# In the order of the enum in storage.cl.
DTYPES = (*FLOATS, "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool")
_TRIVIAL_PROGRAM = "kernel void clear(global int *x) { *x = 0; }"
_ADVICE = "install a driver, such as conda-forge's pocl-cpu, and point OCL_ICD_VENDORS at it"


class OpenCLPlace(optest.Place):
    name = "opencl"

    def missing(self):
        return _why_missing()

    def generation(self):
        return None if self.missing() else " ".join(_queue().device.version.split()[:2])

    def describe(self):
        return f"{_queue().device.name}, {self.generation()}"

    def unsupported(self, op, dtype):
        if "cl_khr_fp64" not in _queue().device.extensions:
            return f"{self.describe()} lacks cl_khr_fp64, and these kernels compute in double"
        return None

    def owns(self, array):
        arrays = sys.modules.get("pyopencl.array")
        return arrays is not None and isinstance(array, arrays.Array)

    def to_device(self, array):
        return upload(array)

    def to_host(self, array):
        return array.get()

    def synchronize(self):
        _queue().finish()


def upload(array):
    device = empty(array.shape, array.dtype)
    if array.size:
        device.set(np.asarray(array, order="C"))
    return device


def empty(shape, dtype):
    import pyopencl.array

    return pyopencl.array.empty(_queue(), shape, dtype)


def type_code(array):
    return np.int32(DTYPES.index(array.dtype.name))


def launch(name, out, *arguments):
    """Run a kernel with one work item for each element of `out`, its first parameter."""
    if out.size:
        values = [each if isinstance(each, np.generic) else each.data for each in (out, *arguments)]
        _kernels()[name](_queue(), (out.size,), None, *values)
    return out


@functools.cache
def _why_missing():
    try:
        import pyopencl
    except ImportError:
        return "pyopencl is not installed: pip install 'pyopencl[pocl]'"
    try:
        queue = _queue()
    except pyopencl.Error as error:
        return f"no OpenCL device ({error}): {_ADVICE}"
    # A driver can list a device that it cannot compile for, as PoCL does on a CPU newer than it.
    try:
        pyopencl.Program(queue.context, _TRIVIAL_PROGRAM).build()
    except pyopencl.Error as error:
        log = str(error).splitlines()
        cause = next((line for line in log if "error:" in line), log[0])
        return f"{queue.device.name} cannot build a trivial program ({cause}): {_ADVICE}"
    return None


@functools.cache
def _queue():
    import pyopencl

    return pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))


@functools.cache
def _kernels():
    import pyopencl

    folder = resources.files(__package__)
    source = "".join((folder / f"{name}.cl").read_text() for name in ("storage", "cast", "pool2d"))
    program = pyopencl.Program(_queue().context, source).build()
    return {kernel.function_name: kernel for kernel in program.all_kernels()}
