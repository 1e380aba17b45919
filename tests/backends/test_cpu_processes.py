"""What the Numba backend must do in a process of its own: where a fault is a crash or a hang."""

import os
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.usefixtures("importable", "untraced")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and mprotect")

HEADER = "import numpy as np\nimport optest_kernels as ok\n"


def run(source, folder=None, **environment):
    done = subprocess.run(
        [sys.executable, "-c", HEADER + source],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


THREADS_AND_FORK = """
import os
from concurrent.futures import ThreadPoolExecutor
import numba
from optest_kernels.backends import cpu

x = np.random.default_rng(0).standard_normal((4, 8, 100, 100), np.float32)
window = {"ksize": 3, "strides": 2, "pooling_type": "max"}

def results(_=None):
    y = ok.pool2d(x, **window)
    return y.tobytes(), ok.pool2d_grad(y, x, **window).tobytes(), ok.mean(x).tobytes()

numba.set_num_threads(1)
alone = results()
numba.set_num_threads(3)
assert cpu.thread_count(x.size) == 3 and results() == alone
with ThreadPoolExecutor(4) as callers:
    assert set(callers.map(results, range(24))) == {alone}
if (child := os.fork()) == 0:
    os._exit(results() != alone)
assert os.waitpid(child, 0)[1] == 0
"""


@on_linux
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_threads_and_a_forked_child_get_the_same_bits(layer):
    run(THREADS_AND_FORK, NUMBA_NUM_THREADS="3", NUMBA_THREADING_LAYER=layer)


FORK_BESIDE_A_THREAD = """
import os, signal, sys, threading, time

signal.alarm(120)

def fork_and_call(call):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        call()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def fork_while(work, has_begun, call):
    thread = threading.Thread(target=work)
    thread.start()
    while not has_begun():
        time.sleep(0.001)
    fork_and_call(call)
    thread.join()

x = np.ones((300, 300), np.float32)
fork_while(lambda: ok.relu(x[0]), lambda: "numba" in sys.modules, lambda: ok.relu(x[0]))

from numba.core import event
from optest_kernels.backends import cpu

@cpu.kernel
def clear(start, stop, x):
    x[0] = 0

with event.install_recorder("numba:compile") as compiling:
    fork_while(lambda: clear.run(1, 1, x), lambda: compiling.buffer, lambda: clear.run(1, 1, x))

import threadpoolctl

def multiply():
    while True:
        ok.matmul_v2(x, x)

def multiply_in_child():
    assert threadpoolctl.threadpool_info() == pools  # not caught while BLAS is held to one thread
    ok.matmul_v2(x, x)

ok.matmul_v2(x, x)
pools = threadpoolctl.threadpool_info()
threading.Thread(target=multiply, daemon=True).start()
for _ in range(10):
    fork_and_call(multiply_in_child)
os._exit(0)
"""


@on_linux
def test_a_fork_while_another_thread_imports_compiles_or_multiplies():
    run(FORK_BESIDE_A_THREAD, OPENBLAS_NUM_THREADS="2", NUMBA_NUM_THREADS="2")


WITHOUT_F16C = """
from optest_kernels.backends.cpu.formats import converts_float16_in_hardware
from optest_kernels.core import registry

assert not converts_float16_in_hardware()
cases = {case.name: case for case in registry.op("cast").cases}
for name, source, target in [
    ("every_float16", "float16", "float32"),
    ("every_float16_tie", "float32", "float16"),
    ("to_float16", "float32", "float16"),
]:
    x = cases[name].make_inputs(np.random.default_rng(0), np.dtype(source))["X"]
    ours, numpys = ok.cast(x, out_dtype=target), x.astype(target)
    assert np.array_equal(ours, numpys, equal_nan=True)
    assert np.array_equal(np.signbit(ours), np.signbit(numpys))
x = np.arange(4, dtype=np.float16).reshape(1, 1, 2, 2)
assert ok.pool2d(x, ksize=2, pooling_type="max") == 3
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="F16C is x86's")
def test_float16_on_a_cpu_without_f16c():
    run(WITHOUT_F16C, NUMBA_CPU_NAME="generic")


# LLVM splits a vector that is too wide for this CPU, and products of pairs have a stand-in.
OTHER_CPU = """
from optest_kernels.backends import cpu
from optest_kernels.backends.cpu import buffers, primitives, vectors

cpu.NATIVE = primitives.NATIVE = buffers.NATIVE = vectors.NATIVE = 8 if cpu.NATIVE == 16 else 16
from optest_kernels.backends.panels import formats
formats.MULTIPLIES_PAIRS = not formats.MULTIPLIES_PAIRS
from optest_kernels.backends import gemms
from optest_kernels.ops.fused_conv2d import winograd
from support.layers import check_unprobed, reference
from support.products import normal

for dtype in "float32", "bfloat16":
    for channels, filters, window in [(3, 3, 3), (32, 64, 1), (25, 75, 1), (130, 75, 3)]:
        filter = filters, channels, window, window
        shapes = (2, 5, 7, channels), filter, (filters,), (2, 5, 7, filters)
        inputs = [normal(*shape, dtype=dtype) for shape in shapes]
        attrs = {"paddings": window // 2, "data_format": "NHWC"}
        expected = reference("fused_conv2d", *inputs, **attrs)
        for inputs[1] in inputs[1], ok.pack_filter(inputs[1]):
            found = ok.fused_conv2d(*inputs, **attrs).astype(float)
            np.testing.assert_allclose(found, expected, 2**-8 * (dtype == "bfloat16"), 1e-3)
factors = {"X": normal(19, 33, dtype="bfloat16"), "Y": normal(33, 70, dtype="bfloat16")}
check_unprobed("matmul_v2", "bfloat16", factors, {})
check_unprobed("softmax", "float32", {"X": normal(3, 37)}, {}, grad=False)
assert winograd._convolve._compiled
assert bool(gemms._multiply_packed._compiled) == (formats.MULTIPLIES_PAIRS or cpu.NATIVE == 16)
"""


def test_kernels_for_the_register_width_and_products_that_this_cpu_does_not_use(tmp_path):
    run(OTHER_CPU, NUMBA_CACHE_DIR=str(tmp_path))


FENCED = """
import ctypes, itertools, mmap

def fenced(x, at_end):
    '''A copy that touches a page which may be neither read nor written.'''
    inner = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    for page in (memory, memory[-mmap.PAGESIZE :]):
        address, size = ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0
    start = mmap.PAGESIZE + (inner - x.nbytes) * at_end
    copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy

from optest_kernels.core import registry

for name, at_end in itertools.product(["pool2d", "reduce_mean", "cast"], [False, True]):
    for case in registry.op(name).cases:
        if case.dtypes is None:
            x = case.make_inputs(np.random.default_rng(0), np.dtype(np.float32))["X"]
            x, y = fenced(x, at_end), fenced(getattr(ok, name)(x, **case.attrs), at_end)
            getattr(ok, name)(x, out=y, **case.attrs)
            if case.grad:
                getattr(ok, f"{name}_grad")(y, x, out=fenced(x, at_end), **case.attrs)

from support.products import normal

for dtype, at_end in itertools.product(["float32", "bfloat16"], [False, True]):
    for name, shapes, attrs in [
        ("matmul_v2", [(17, 34), (34, 19)], {}),
        ("matmul_v2", [(17, 35), (19, 35)], {"trans_y": True}),
        ("matmul_v2", [(3, 5, 3), (3, 3, 9)], {}),
        ("conv2d", [(1, 3, 4, 34), (5, 34, 3, 3)], {"paddings": 1, "data_format": "NHWC"}),
    ]:
        inputs = [fenced(normal(*shape, dtype=dtype), at_end) for shape in shapes]
        out = fenced(getattr(ok, name)(*inputs, **attrs), at_end)
        getattr(ok, name)(*inputs, out=out, **attrs)

for case, at_end in itertools.product(registry.op("max_pool2d_with_index").cases, [False, True]):
    x = fenced(case.make_inputs(np.random.default_rng(0), np.dtype(float))["X"], at_end)
    outs = tuple(fenced(y, at_end) for y in ok.max_pool2d_with_index(x, **case.attrs))
    ok.max_pool2d_with_index(x, out=outs, **case.attrs)

for case, at_end in itertools.product(registry.op("conv2d").cases, [False, True]):
    if case.dtypes is None:
        inputs = case.make_inputs(np.random.default_rng(0), np.dtype(np.float32)).values()
        inputs = [fenced(x, at_end) for x in inputs]
        y = fenced(ok.conv2d(*inputs, **case.attrs), at_end)
        ok.conv2d(*inputs, out=y, **case.attrs)
        ok.conv2d_grad(y, *inputs, out=tuple(fenced(x, at_end) for x in inputs), **case.attrs)
"""


@on_linux
def test_no_vector_runs_past_an_array():
    run(FENCED)


HELPER = """
from optest_kernels.backends import cpu

FACTOR = {factor}

@cpu.helper
def scaled(x):
    return FACTOR * x
"""
KERNEL = """
from helpers import scaled
from optest_kernels.backends import cpu

@cpu.kernel
def scale(start, stop, x):
    x[0] = scaled(x[0])
"""
CALL = """
from kernel import scale
x = np.ones(1, "{dtype}")
scale.run(1, 1, x)
print("result", int(x[0]))
"""


class TestDiskCache:
    @pytest.fixture
    def call(self, tmp_path, monkeypatch):
        monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
        (tmp_path / "helpers.py").write_text(HELPER.format(factor=2))
        (tmp_path / "kernel.py").write_text(KERNEL)
        quiet = {"PYTHONDONTWRITEBYTECODE": "1"}
        return lambda dtype="float32", **more: run(
            CALL.format(dtype=dtype), tmp_path, **quiet, **more
        )

    def test_code_is_reused_until_a_helper_changes(self, call, tmp_path):
        assert "result 2" in call()
        (saved,) = tmp_path.glob("__pycache__/*.nbc")
        written = saved.stat().st_mtime_ns
        assert "result 2" in call()
        assert saved.stat().st_mtime_ns == written
        (tmp_path / "helpers.py").write_text(HELPER.format(factor=3))
        assert "result 3" in call()
        assert len(list(tmp_path.glob("__pycache__/*.nbc"))) == 1

    def test_specialisations_share_no_file_and_a_damaged_one_is_rebuilt(self, call, tmp_path):
        call("float32"), call("int32")
        truncated, zeroed = tmp_path.glob("__pycache__/*.nbc")
        truncated.write_bytes(truncated.read_bytes()[:20])
        content = bytearray(zeroed.read_bytes())
        code = content.index(b"\x7fELF" if sys.platform == "linux" else b"scale")
        content[code : code + 512] = bytes(512)  # the pickle around it stays valid
        zeroed.write_bytes(content)
        assert "result 2" in call("float32")
        assert "result 2" in call("int32")
        assert truncated.stat().st_size > 20
        assert zeroed.read_bytes() != content

    @on_linux
    def test_where_the_folder_cannot_be_written(self, call, tmp_path):
        (tmp_path / "__pycache__").touch()  # a file in the way stops even root
        assert "result 2" in call(XDG_CACHE_HOME=str(tmp_path / "user"))
        assert list(tmp_path.glob("user/**/*.nbc"))
        assert "result 2" in call(XDG_CACHE_HOME=str(tmp_path / "kernel.py"))
