import ctypes
import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from importlib.machinery import PathFinder

import numpy as np
import pytest
from support.layers import needs_onednn
from support.products import normal

import optest_kernels as ok
from optest_kernels.backends import onednn
from optest_kernels.backends.onednn import Algorithm, Prop, Tensor, library, primitives

pytestmark = needs_onednn


def softmax(length, axis=0):
    data = Tensor.dense((length, 2))
    return onednn.primitive("softmax_forward", Prop.INFERENCE, Algorithm.SOFTMAX, data, data, axis)


def run_python(source, **environment):
    command, environment = [sys.executable, "-c", source], os.environ | environment
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_cache_tells_parameters_and_thread_counts_apart(monkeypatch):
    first = softmax(3)
    assert softmax(3) is first
    assert softmax(3, axis=1) is not first
    monkeypatch.setattr(library, "thread_count", lambda: 999)
    assert softmax(3) is not first


def test_cache_frees_its_oldest_primitive():
    oldest = weakref.ref(softmax(1))
    for length in range(2, primitives.CACHE_CAPACITY + 2):
        softmax(length)
    gc.collect()
    assert oldest() is None


def test_threads_share_a_primitive_but_not_their_data():
    def convolve(scale):
        y = ok.conv2d(x * scale, filter, library="onednn")
        return y / scale, ok.conv2d_grad(y, x, filter, library="onednn")[1] / scale

    x, filter = normal(2, 5, 12, 12), normal(7, 5, 3, 3)
    with ThreadPoolExecutor(4) as pool:
        # Not on this thread, whose OpenMP limit, and so the order of its sums, may differ.
        expected = pool.submit(convolve, 1).result()
        for results in pool.map(convolve, [2**power for power in range(40)]):
            np.testing.assert_equal(results, expected)


def test_case_without_a_kernel_is_unsupported():
    with pytest.raises(ok.UnsupportedError, match=r"softmax_forward.*no kernel for this case"):
        softmax(3, axis=5)


@pytest.mark.parametrize(
    ("module", "name", "error", "advice"),
    [
        (metadata, "files", metadata.PackageNotFoundError(), "pip install onednn-cpu-gomp"),
        (ctypes, "CDLL", OSError("libgomp.so.1: no such file"), "apt install libgomp1"),
    ],
)
def test_missing_library_says_what_to_install(monkeypatch, module, name, error, advice):
    def fail(*_):
        raise error

    monkeypatch.setattr(module, name, fail)
    monkeypatch.setattr(library, "dnnl", library.dnnl.__wrapped__)
    assert advice in library.missing.__wrapped__()


def test_paddle_still_imports_afterwards(importable):
    if not PathFinder.find_spec("paddle"):
        pytest.skip("needs Paddle")
    source = "from optest_kernels.backends import onednn; print(onednn.missing()); import paddle"
    assert run_python(source) == "None\n"


BFLOAT16_CALLS = """
import numpy as np
import optest_kernels as ok
from optest_kernels.backends import onednn
from support.products import normal

x = normal(2, 3, 4, 5, dtype="bfloat16")
for call in [
    lambda **options: ok.elementwise_add(x, x[0, 0], **options),
    lambda **options: ok.softmax(x, axis=1, **options),
    lambda **options: ok.pool2d(x, ksize=2, pooling_type="avg", **options),
]:
    with onednn.recording() as ran:
        found = call(library="onednn")
    np.testing.assert_allclose(found.astype(float), call().astype(float), 2**-7)
    print(*(each.kind for each in ran))
print(onednn.reads(x.dtype))
"""


def test_bfloat16_is_widened_on_a_cpu_without_avx512(importable):
    printed = run_python(BFLOAT16_CALLS, ONEDNN_MAX_CPU_ISA="AVX2")
    assert printed.split() == ["binary", "softmax_forward", "pooling_forward", "False"]


FORKING = """
import os, signal
import numpy as np
import optest_kernels as ok

def convolve():
    x, filter = np.ones((4, 16, 32, 32), np.float32), np.ones((16, 16, 3, 3), np.float32)
    return (ok.conv2d(x, filter, library="onednn") == 144).all()

assert convolve()
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(0 if convolve() else 1)
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("first", ["os", "torch"])
def test_forked_child_does_not_hang(importable, first):
    """torch brings an OpenMP of its own, which oneDNN then uses."""
    pytest.importorskip(first)
    log = run_python(f"import {first}{FORKING}", OMP_NUM_THREADS="2", ONEDNN_VERBOSE="1")
    assert "cpu,convolution" in log  # oneDNN's own word that it ran
