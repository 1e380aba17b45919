"""A kernel that crashes, exits or hangs is an ordinary failure when it runs in a child process."""

import ctypes
import ctypes.util
import importlib
import os
import shlex
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support.cases import failure_of
from support.maths import normal, tanh_grad

import optest
from optest import cli
from optest.running.isolation import parent
from optest_kernels import UnsupportedError

X = normal(4, 9)


@pytest.fixture(autouse=True)
def _forked(monkeypatch):
    """Whatever earlier tests have imported."""
    monkeypatch.setattr(parent, "_runtime_in_use", lambda: False)


@pytest.fixture
def fresh(monkeypatch):
    """As in a parent that has used CUDA, and so cannot be forked."""
    monkeypatch.setattr(parent, "_runtime_in_use", lambda: True)
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("the parent was forked"))


def twice(x):
    return 2 * x


def dying_on_nan(die):
    return lambda x: die() if np.isnan(x).any() else 2 * x


def segfaults_on_nan(x):
    return dying_on_nan(lambda: ctypes.string_at(0))(x)


@pytest.mark.parametrize(
    ("die", "text"),
    [
        (lambda: ctypes.string_at(0), "crashed with SIGSEGV"),
        (os.abort, "crashed with SIGABRT"),
        (lambda: os._exit(0), "ended its process, with exit status 0"),
        (lambda: sys.exit(0), "raised SystemExit"),
    ],
)
def test_a_death_names_its_probe(die, text):
    first_line = failure_of(optest.check, dying_on_nan(die), twice, X, isolate=True).split("\n")[0]
    assert text in first_line
    assert "probe 'nan'" in first_line


def test_the_probes_go_on_after_a_crash():
    def kernel(x):
        return segfaults_on_nan(np.where(np.isinf(x), 0, x))

    assert "'infinity'" in failure_of(optest.check, kernel, twice, X, isolate=True)


def test_a_hang_ends_at_the_timeout_and_a_second_ends_the_check():
    def kernel(x):
        return twice(x) if x.tobytes() == X.tobytes() else time.sleep(1000)

    text = failure_of(optest.check, kernel, twice, X, timeout=3, skip_probes="repeat", reason="-")
    assert "did not return within 3 s (probe 'changed'" in text
    assert "Left out: strided" in text


def test_a_crash_is_saved_and_replayed_in_a_child(folder):
    text = failure_of(optest.check, segfaults_on_nan, twice, X, isolate=True)
    assert "Shrunk to input 0 (1, 1)" in text
    path = shlex.split(text.partition("Replay: ")[2])[2]
    functions = ["--kernel", f"{__file__}:segfaults_on_nan", "--reference", f"{__file__}:twice"]
    assert cli.main(["replay", path, *functions]) == 1


def test_a_child_gives_the_result_of_the_parent():
    def kernel(x, scale, *, out):
        out[...] = scale(x)

    def reference(x, scale):
        return scale(x)

    arguments = kernel, reference, X, lambda x: 2 * x  # a scalar that pickle would refuse
    assert optest.check(*arguments, isolate=True) == optest.check(*arguments)
    inside = optest.check_grad(tanh_grad, np.tanh, X)
    assert optest.check_grad(tanh_grad, np.tanh, X, isolate=True) == inside


def reusing_its_result(x, result=np.empty_like(X)):  # noqa: B008
    return np.multiply(x, 2, out=result)


def caching_by_address(x, cache={}):  # noqa: B006
    if (key := (id(x), x.ctypes.data)) not in cache:
        cache[key] = x, 2 * x
    return cache[key][1].copy()


def scribbling(x):
    y = 2 * x
    x[0, 0] = 0
    return y


@pytest.mark.parametrize(
    ("kernel", "text"),
    [
        (reusing_its_result, "probe 'retained'"),
        (caching_by_address, "probe 'changed'"),
        (scribbling, "modified its input 0"),
    ],
)
def test_side_effects_show_across_the_processes(kernel, text):
    assert text in failure_of(optest.check, kernel, twice, X, isolate=True)


def test_exceptions_cross_with_their_meaning():
    def raising(error):
        def kernel(x):
            raise error

        return kernel

    with pytest.raises(KeyError, match="In the child process"):
        optest.check(raising(KeyError("mine")), twice, X, isolate=True)
    with pytest.raises(UnsupportedError):
        optest.check(raising(UnsupportedError("no")), twice, X, isolate=True)
    with pytest.raises(RuntimeError, match="lock"):
        optest.check(raising(KeyError(threading.Lock())), twice, X, isolate=True)


def test_no_child_is_left_behind():
    with pytest.raises(AssertionError) as caught:
        optest.check(lambda x: x * 0 + os.getpid(), twice, X, isolate=True)
    with pytest.raises(ProcessLookupError):
        os.kill(int(caught.value.mismatch.actual[0, 0]), 0)


def test_a_parent_that_has_used_torch_and_openmp():
    torch = pytest.importorskip("torch")
    x = torch.randn(64, 1024, generator=torch.Generator().manual_seed(0))
    torch.set_num_threads(max(2, torch.get_num_threads()))
    x.requires_grad_().tanh().sum().backward()
    few = {"skip_probes": ["strided", "nan", "repeat"], "reason": "time", "timeout": 120}
    optest.check_grad(optest.autograd(torch.tanh), torch.tanh, x, budget=0.5, **few)
    with torch.no_grad():
        optest.check(lambda x: x * (not torch.is_grad_enabled()), lambda x: x, x[:2, :9], **few)


def test_a_fresh_process_takes_closures_and_c_functions(fresh):
    library = ctypes.CDLL(ctypes.util.find_library("c"))
    library.memmove.argtypes = (
        np.ctypeslib.ndpointer("f4"),
        ctypes.POINTER(ctypes.c_float),
        ctypes.c_size_t,
    )

    def kernel(x):
        y, x = np.empty(x.shape, x.dtype), segfaults_on_nan(x).copy()
        library.memmove(y, x.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), x.nbytes)
        return y

    text = failure_of(optest.check, kernel, twice, X, isolate=True)
    assert "SIGSEGV (Segmentation fault) (probe 'nan'" in text
    assert "more probe" not in text


@pytest.mark.usefixtures("scratch_registry")
def test_a_fresh_process_takes_a_registered_kernel(fresh):
    optest.register_op("twice", inputs=["X"], outputs=["Out"], reference=twice)
    optest.register_kernel("twice", dtypes=["float32"])(lambda x: 2 * x if x.size else os.abort())
    text = failure_of(optest.check_op, "twice", "cpu_plain_float32", {"X": X}, isolate=True)
    assert "SIGABRT (Aborted) (probe 'shapes'" in text


SWITCHED = """
FAST, LOADED, gain = False, False, []

def helper(x):
    global LOADED
    if not LOADED:
        LOADED = not gain.append(2)
    return (gain[0] + FAST) * x

def kernel(x):
    return helper(x)
"""


def test_a_fresh_process_gets_a_modules_settings_but_not_its_state(fresh, tmp_path, monkeypatch):
    (tmp_path / "switched.py").write_text(SWITCHED)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("switched")
    module.kernel(X)
    module.FAST = True
    text = failure_of(optest.check, lambda x: module.kernel(x), twice, X, isolate=True)
    assert "1.5 times the expected value" in text


def test_a_jax_kernel_is_isolated_in_float64():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        x = jax.numpy.asarray(X.astype(float) / 3)
        assert optest.check(lambda x: x + x, twice, x, isolate=True, budget=0.5).compared


def test_a_kernel_that_can_be_neither_forked_nor_sent_is_an_error():
    jax, lock = pytest.importorskip("jax"), threading.Lock()
    with pytest.raises(ValueError, match=r"cannot be isolated: JAX .* cannot be sent .*lock"):
        optest.check(lambda x: lock and 2 * x, twice, jax.numpy.asarray(X), isolate=True)


SCRIPT = """
import ctypes, numpy as np, optest
def test_dies():
    kernel = lambda x: ctypes.string_at(0) if np.isnan(x).any() else x + x
    optest.check(kernel, lambda x: 2 * x, np.arange(9.0))
def test_later():
    pass
"""


@pytest.mark.usefixtures("importable")
def test_without_isolation_a_fatal_signal_names_the_probe_and_the_option():
    done = subprocess.run([sys.executable, "-c", SCRIPT + "test_dies()"], capture_output=True)
    assert done.returncode < 0
    assert b"probe 'nan': to survive a crash here, pass isolate=True" in done.stderr


def test_the_option_isolates_a_whole_run(pytester):
    pytester.makepyfile(SCRIPT)
    pytester.runpytest("--optest-isolate").assert_outcomes(passed=1, failed=1)
