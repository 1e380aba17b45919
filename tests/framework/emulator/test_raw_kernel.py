"""RawKernel's arguments, limits, errors and cache, and the life of the worker."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import optest
from optest import ledger
from optest.emulator import toolchain
from optest_kernels import UnsupportedError

SCALE = """extern "C" __global__ void scale(const float* x, float* y, float by, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = by * x[i];
}"""
scale = optest.RawKernel(SCALE, "scale")
X, TWO, FOUR = np.arange(4, dtype=np.float32), np.float32(2), np.int32(4)
READ_ONLY = np.broadcast_to(X, X.shape)
AT_AN_ODD_ADDRESS = np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1)


def doubled(x):
    y = np.empty_like(x)
    scale((x.size // 32 + 1,), (32,), (x, y, TWO, np.int32(x.size)))
    return y


@pytest.mark.parametrize(
    "x",
    [
        X,
        READ_ONLY,
        AT_AN_ODD_ADDRESS,
        X.reshape(2, 2).T,
        X[:0],
        np.arange(2**21, dtype=np.float32)[1:],
    ],
)
def test_contiguous_arrays_of_any_size(x):
    np.testing.assert_array_equal(doubled(x), 2 * x)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((X, X, TWO), TypeError, r"scale\(const float\*, float\*, float, int\) takes 4 .* not 3"),
        ((X, X, TWO, 4), TypeError, r"args\[3\] is a Python int, passed as int64.*np.int32"),
        ((X, X, 2.0, FOUR), TypeError, r"args\[2\] is a Python float.*np.float32"),
        ((X, X, FOUR, FOUR), TypeError, r"args\[2\] is a NumPy int32 scalar"),
        ((X, X, TWO, np.uint32(2**31)), TypeError, "does not fit in int"),
        ((X, X, X, FOUR), TypeError, r"args\[2\] is a numpy ndarray, but the parameter is float"),
        ((X.astype(float), X, TWO, FOUR), TypeError, "array of float64, but const float. needs"),
        ((X.astype(">f4"), X, TWO, FOUR), TypeError, "no GPU can hold"),
        (([1.0], X, TWO, FOUR), TypeError, "is a Python list"),
        ((X[::2], X, TWO, FOUR), ValueError, "not contiguous"),
        ((X, READ_ONLY, TWO, FOUR), ValueError, r"args\[1\] is read-only"),
        (X, TypeError, "args must be a tuple"),
    ],
)
def test_arguments_must_match_the_signature(args, error, message):
    with pytest.raises(error, match=message):
        scale((1,), (4,), args)


def test_a_read_only_input_needs_no_const():
    kernel = optest.RawKernel("__global__ void k(float* x, float* y) { *y = x[3]; }", "k")
    kernel(1, 1, (READ_ONLY, y := np.zeros(1, np.float32)))
    assert y == 3


def test_a_struct_must_have_its_padding():
    kernel = optest.RawKernel("struct S { char a; int b; }; __global__ void k(S s) {}", "k")
    with pytest.raises(TypeError, match="5 bytes, but the parameter is a struct of 8 bytes"):
        kernel(1, 1, (np.zeros(1, "i1,i4"),))


@pytest.mark.parametrize(
    ("grid", "block", "shared", "error", "message"),
    [
        ((1,), (1025,), 0, ValueError, "1024"),
        ((1,), (64, 32), 0, ValueError, "2048 threads"),
        ((1,), (1, 1, 65), 0, ValueError, "64"),
        ((1, 65536), (1,), 0, ValueError, "65535"),
        ((0,), (1,), 0, ValueError, r"grid=\(0,\)"),
        ((1, 1, 1, 1), (1,), 0, ValueError, "1 to 3 dimensions"),
        ((1.0,), (1,), 0, TypeError, "must hold integers"),
        ((1,), (1,), 49153, ValueError, "49152"),
        ((1,), (1,), -1, ValueError, "-1 bytes"),
    ],
)
def test_launch_limits(grid, block, shared, error, message):
    with pytest.raises(error, match=message):
        scale(grid, block, (X, X.copy(), TWO, FOUR), shared_mem=shared)


def test_launch_bounds():
    kernel = optest.RawKernel("__global__ void __launch_bounds__(64) k() {}", "k")
    kernel(1, 64, ())
    with pytest.raises(ValueError, match="__launch_bounds__"):
        kernel(1, 65, ())


def test_shared_memory_limit_and_opting_in():
    code = """__global__ void k(float* y, int last) {
      __shared__ float fixed[8192];
      extern __shared__ float sized[];
      fixed[last % 2] = sized[last] = 3;
      __syncthreads();
      *y = fixed[1] + sized[last];
    }"""
    kernel, y = optest.RawKernel(code, "k"), np.zeros(1, np.float32)
    with pytest.raises(ValueError, match="at least 52768 bytes; CUDA allows 49152"):
        kernel(1, 1, (y, np.int32(1)), shared_mem=20000)
    kernel.max_dynamic_shared_size_bytes = 100_000
    kernel(1, 1, (y, np.int32(24_999)), shared_mem=100_000)
    assert y == 6
    kernel.max_dynamic_shared_size_bytes = 140_000
    with pytest.raises(ValueError, match="beside 32768 static bytes the emulator allows 134144"):
        kernel(1, 1, (y, np.int32(1)))


@pytest.mark.parametrize(
    ("feature", "code"),
    [
        ("launches from", "__global__ void k() {}\nvoid f() { k<<<1, 1>>>(); }"),
        (
            "cooperative groups",
            "#include <cooperative_groups.h>\n"
            "__global__ void k() { cooperative_groups::this_grid().sync(); }",
        ),
    ],
)
def test_what_the_emulator_lacks(feature, code):
    with pytest.raises(UnsupportedError, match=f"does not support {feature}"):
        optest.RawKernel(code, "k")(1, 1, ())


@pytest.mark.parametrize(
    ("code", "name", "message"),
    [
        ("// no asm here\n__global__ void k() { oops; }", "k", r"(?s)source.cu\(2\).*oops"),
        (SCALE, "scal", "no __global__ function scal"),
        ("template <class T> __global__ void k() {}", "k", "a template needs its arguments"),
        (
            "__device__ int f(); __global__ void k(int* y) { *y = f(); }",
            "k",
            "Unresolved extern function",
        ),
    ],
)
def test_source_that_does_not_compile(code, name, message):
    with pytest.raises(ValueError, match=message):
        optest.RawKernel(code, name)(1, 1, ())


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"code": Path("k.cu")}, TypeError),
        ({"name": "k; int x"}, ValueError),
        ({"options": "-DN=1"}, TypeError),
        ({"timeout": 0}, ValueError),
        ({"backend": "nvcc"}, ValueError),
    ],
)
def test_bad_constructor_arguments(keywords, error):
    with pytest.raises(error, match=next(iter(keywords))):
        optest.RawKernel(**{"code": SCALE, "name": "scale"} | keywords)


def test_host_headers_of_a_file_written_for_nvcc():
    names = "cuda_runtime.h cuda.h device_launch_parameters.h cmath cstdint cstdio cfloat algorithm"
    includes = "".join(f"#include <{name}>\n" for name in names.split())
    body = (
        "__global__ void k(float* y) { *y = std::max(std::exp(0.f), FLT_MIN) + std::int64_t(1); }"
    )
    with pytest.warns(UserWarning, match="(?s)a GPU would not run k.*cannot open source file"):
        optest.RawKernel(includes + body, "k")(1, 1, (y := np.zeros(1, np.float32),))
    assert y == 2


def test_torch_tensors_are_arrays():
    torch = pytest.importorskip("torch")
    code = """#include <cuda_bf16.h>
    __global__ void k(const float* x, nv_bfloat16* y) { y[threadIdx.x] = x[threadIdx.x]; }"""
    x, y = torch.rand(4, requires_grad=True), torch.zeros(4, dtype=torch.bfloat16)
    optest.RawKernel(code, "k")(1, 4, (x, y))
    assert torch.equal(y, x.bfloat16())


def test_options_and_an_edited_header(tmp_path):
    folder = tmp_path / "my headers"
    folder.mkdir()
    (folder / "outer.cuh").write_text('#include "inner.cuh"')
    code = '#include "outer.cuh"\n__global__ void k(int* y) { *y = BASE + EXTRA + ON; }'
    options = ("-I", str(folder), "-DEXTRA=20", "--define-macro=ON", "--use_fast_math")
    y = np.zeros(1, np.int32)
    for base in (100, 300):
        (folder / "inner.cuh").write_text(f"#define BASE {base}")
        optest.RawKernel(code, "k", options)(1, 1, (y,))
        assert y == base + 21


def test_printf_reaches_python(capsys):
    call = r'printf("%d%% %5.2f %s %lld %c\n", threadIdx.x, 0.5f, "of", 1ll << 40, 65)'
    optest.RawKernel(f"__global__ void k() {{ {call}; }}", "k")(1, 2, ())
    assert capsys.readouterr().out == "".join(f"{t}%  0.50 of {2**40} A\n" for t in (0, 1))


def test_a_launch_is_recorded_as_emulated():
    with ledger.recording() as records:
        doubled(X)
        with pytest.raises(AssertionError):
            scale(1, 5, (X, X.copy(), TWO, np.int32(5)))
    assert [(r.place, r.passed) for r in records] == [
        ("cuda_emulated", True),
        ("cuda_emulated", False),
    ]


def test_threads_share_the_worker():
    inputs = [np.full(1000, i, np.float32) for i in range(32)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(doubled, inputs)), 2 * np.array(inputs))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_its_own_worker():
    doubled(X)
    if (child := os.fork()) == 0:
        try:
            scale(1, 5, (X, X.copy(), TWO, np.int32(5)))  # a finding, which ends a worker
        except AssertionError:
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(doubled(X), 2 * X)


def test_compiled_code_is_reused_from_disk(monkeypatch):
    doubled(X)
    monkeypatch.setattr(toolchain.Toolchain, "compile", lambda *_: pytest.fail("compiled again"))
    optest.RawKernel(SCALE, "scale")(1, 4, (X, y := X.copy(), TWO, FOUR))
    np.testing.assert_array_equal(y, 2 * X)


@pytest.mark.parametrize(
    ("compiler", "advice"), [("no-such-g++", "needs a C++ compiler"), ("true", "GCC 11 or newer")]
)
def test_a_missing_compiler_says_what_to_install(compiler, advice):
    script = "import optest; optest.RawKernel('', 'k')(1, 1, ())"
    environment = os.environ | {"OPTEST_CXX": compiler, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert advice in done.stderr
    assert "apt install g++" in done.stderr


def test_a_cooperative_grid_gives_its_ranks():
    code = """#include <cooperative_groups.h>
    __global__ void k(int* y) {
      auto grid = cooperative_groups::this_grid();
      y[grid.thread_rank()] = grid.size() - grid.thread_rank();
    }"""
    y = np.zeros(24, np.int32)
    optest.RawKernel(code, "k")((2, 2), (3, 2), (y,))
    assert y.tolist() == list(range(24, 0, -1))
