"""Each kind of error is planted once, and must be reported at the line marked `// here`."""

import re

import numpy as np
import pytest

import optest
from optest.emulator.findings import Finding

HEAD = """#include <cuda_fp16.h>

__global__ void k(const float* x, float* y, int n) {
  const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
"""


def finding_of(body, *, grid=2, block=64, n=0, preamble="", shared_mem=0, **keywords):
    code = f"{preamble}\n{HEAD}{body}\n}}"
    x, y = np.ones(128, np.float32), np.zeros(128, np.float32)
    with pytest.raises(Finding) as caught:
        optest.RawKernel(code, "k", **keywords)(
            grid, block, (x, y, np.int32(n)), shared_mem=shared_mem
        )
    (line,) = [n for n, text in enumerate(code.splitlines(), 1) if "// here" in text]
    assert caught.value.line == line, caught.value
    assert f"source.cu:{line}: {code.splitlines()[line - 1].strip()}" in str(caught.value)
    assert not y.any()
    return caught.value


@pytest.mark.parametrize(
    ("n", "text", "block", "thread"),
    [
        (1, "index 128 of args[1] (128 x float32), past its end", 1, 63),
        (-1, "index -1 of args[1] (128 x float32), before its start", 0, 0),
        (2**30, f"index {2**30} of args[1]", 0, 0),
    ],
)
def test_write_outside_a_buffer(n, text, block, thread):
    finding = finding_of("y[i + n] = 1;  // here", n=n)
    assert isinstance(finding, AssertionError)
    assert str(finding).startswith(f"k: out-of-bounds 4-byte write at {text}")
    assert (finding.kernel, finding.block, finding.thread) == ("k", (block, 0, 0), (thread, 0, 0))


MEMORY = {
    "read past the end": ("y[i] = x[i + 1];  // here", "4-byte read at index 128 of args.0."),
    "read before the start": ("y[i] = x[i - 1];  // here", "read at index -1 .* before its start"),
    "half passed by value": (
        "y[i] = __half2float(((const __half*)x)[i + 129]);  // here",
        "2-byte read at index 128",
    ),
    "half returned by value": (
        "((__half*)y)[i + 129] = __float2half(x[i]);  // here",
        "2-byte write",
    ),
    "vector over the end": (
        "if (i == 0) *(float3*)y = *(const float3*)(x + 126);  // here",
        "out-of-bounds 12-byte read",
    ),
    "memcpy": ("if (i == 0) memcpy(y + 100, x, 116);  // here", "out-of-bounds 116-byte write"),
    "memset": ("if (i == 0) memset(y, 0, 513);  // here", "out-of-bounds 513-byte write"),
    "atomic": ("atomicAdd(y + i + 1, 1.f);  // here", "out-of-bounds 4-byte atomic update"),
    "null pointer": ("((float*)(size_t)n)[t] = 1;  // here", "through a null pointer"),
    "const pointer": ("((float*)x)[i] = 2;  // here", "write through a const pointer"),
    "vector load": (
        "float4 v = *(const float4*)(x + 1);  // here\ny[i] = v.x + v.w;",
        "misaligned.* 16 ",
    ),
    "vector store": (
        "if (i == 0) *(float2*)(y + 1) = {1, 2};  // here",
        "misaligned.*index 1.* 8 ",
    ),
    "half pair": (
        "y[i] = (*(const __half2*)((const __half*)x + 1)).x;  // here",
        "misaligned.* 4 ",
    ),
    "shared index": (
        "__shared__ float s[63];\ns[t] = 1;  // here\ny[i] = s[t];",
        "out-of-bounds index 63",
    ),
    "shared row": ("__shared__ float s[4][8];\ns[0][t] = 1;  // here\ny[i] = s[0][t];", "index 8"),
    "shared pointer": (
        "__shared__ float a[1024], b[1024];\nfloat* p = n ? b : a;\np[961 + t] = 1;  // here\n"
        "__syncthreads(); y[i] = a[t] + b[t];",
        "byte 4096 of the shared variable 'a' .4096 bytes., past its end",
    ),
    "dynamic shared": (
        "extern __shared__ float s[];\ns[t] = 1;  // here",
        "byte 252 of dynamic shared",
    ),
    "before dynamic shared": (
        "extern __shared__ float s[];\ns[t - 1] = 1;  // here",
        "before its start",
    ),
    "local index": (
        "float own[4] = {};\nown[t] = 1;  // here\ny[i] = own[n];",
        "out-of-bounds index 4",
    ),
    "shared left by another block": (
        "__shared__ float s[64];\nif (blockIdx.x == 0) s[t] = 1;\n__syncthreads();\n"
        "y[i] = s[t];  // here",
        "uninitialized 4-byte read",
    ),
    "shared counter never zeroed": (
        "__shared__ int count;\natomicAdd(&count, 1);  // here",
        "uninitialized 4-byte atomic",
    ),
}

ORDERING = {
    "barrier missing before a read": (
        "__shared__ float s[64];\ns[t] = x[i];\ny[i] = t ? s[t - 1] : 0;  // here",
        "race within a block on byte 0 of the shared variable 's'.*barrier .* is missing",
    ),
    "barrier missing, reader first": (
        "__shared__ float s[64];\ns[t] = x[i];  // here\ny[i] = s[63 - t];",
        "race within a block.*barrier .* is missing",
    ),
    "barrier missing before reuse": (
        "__shared__ float s[64];\nfor (int r = 0; r < n + 2; ++r) {\ns[t] = x[i] + r;\n"
        "__syncthreads();\ny[i] += s[63 - t];  // here\n}",
        "race within a block",
    ),
    "writer was the last reader": (
        "float v = y[blockIdx.x];\ny[64 + t] = v;\nif (t == 63) y[blockIdx.x] = 1;  // here",
        "race within a block",
    ),
    "syncwarp across warps": (
        "__shared__ float s[64];\ns[t] = 1;\n__syncwarp();\ny[i] = s[t % 32];  // here",
        "race within a block",
    ),
    "lockstep assumed": (
        "__shared__ volatile float s[65];\ns[t] = 1;\n__syncthreads();\n"
        "if (t < 16) s[t] += s[t + 1];  // here",
        "race within a block",
    ),
    "atomic missing": ("y[blockIdx.x] += x[i];  // here", "race within a block.*atomic"),
    "atomic missing between blocks": ("if (t == 0) y[0] += x[i];  // here", "race between blocks"),
    "block index forgotten": ("y[t] = i;  // here", "race between blocks on index 0 of args.1."),
    "one store differs": ("y[0] = i == 127;  // here", "two threads write"),
    "equal stores, then a read": ("y[0] = 1;\nif (i == 1) y[1] = y[n];  // here", "race within"),
    "equal stores, then another": (
        "y[blockIdx.x] = 1;\nif (t == 63) y[blockIdx.x + n] = 2;  // here",
        "race within",
    ),
    "structs copied to one place": (
        "if (t < 2) ((float3*)y)[0] = ((const float3*)(t ? y + 8 : x))[n];  // here",
        "race within",
    ),
    "fence after the signal": (
        "if (t) return;\ny[1 + blockIdx.x] = 1;\nfloat seen = atomicAdd(y, 1.f); __threadfence();\n"
        "if (seen == 1) y[3] = y[1];  // here",
        "race between blocks",
    ),
    "barrier is not for the grid": (
        "y[i] = 1;\n__syncthreads();\nif (i == 64) y[i] = y[0];  // here",
        "race between blocks",
    ),
    "plain store beside atomics": (
        "if (i == 0) y[0] = 0;\natomicAdd(y, 1.f);  // here",
        "race within",
    ),
    "read hidden by its thread's atomic": (
        "if (i == 0) y[1] = y[n];\natomicAdd(y, 1.f);  // here",
        "race within",
    ),
    "atomic hidden by its thread's read": (
        "if (i == 0) atomicAdd(y, 1.f);\ny[1 + i % 64] = y[n];  // here",
        "race within",
    ),
    "fence missing": (
        "if (t) return;\ny[1 + blockIdx.x] = 1;\nif (atomicAdd(y, 1.f) == 1) y[3] = y[1];  // here",
        "race between blocks",
    ),
    "byte of another's word": (
        "if (t == 0) y[i] = 1;\nif (t == 1) ((char*)(y + i - 1))[3] = 1;  // here",
        "race within a block on byte 3",
    ),
    "barrier in a branch": (
        "if (t < 32) __syncthreads();  // here\n__syncthreads();",
        "divergent barrier.*thread .32, 0, 0.",
    ),
    "barrier in each branch": (
        "if (t < 32) __syncthreads();  // here\nelse __syncthreads();",
        "divergent barrier.*elsewhere",
    ),
    "barriers on one line": (
        "if (t & 1) __syncthreads(); else __syncthreads();  // here",
        "divergent barrier",
    ),
    "counter reset by every block": (
        "if (t) return;\natomicAdd(y, 1.f);  // here\ny[0] = 0;",
        "race between blocks",
    ),
    "barrier in an uneven loop": (
        "for (int r = t; r < 100; r += 64) __syncthreads();  // here\n__syncthreads();",
        "divergent barrier",
    ),
    "shuffle in a branch": (
        "if (t < 16) y[i] = __shfl_sync(~0u, t, 0);  // here\n__syncthreads();",
        "divergent warp.*0xffffffff",
    ),
    "shuffle from a returned lane": (
        "if (t >= 20) return;\ny[i] = __shfl_down_sync(~0u, t, 16);  // here",
        "names a lane that has returned",
    ),
    "mask without the caller": (
        "y[i] = __shfl_sync(0xffff, t, 0);  // here",
        "leaves out the calling",
    ),
}

OTHER = {
    "assert": ("assert(t < 5);  // here", "assertion failed"),
    "trap": ("if (t == 3) __trap();  // here", "__trap"),
    "division": ("y[i] = t / n;  // here", "division by zero"),
    "shift": ("y[i] = 1u << t;  // here", "shift by"),
    "conversion": ("y[i] = int(x[i] * 3e9f);  // here", "out of range for the integer"),
}

PLANTED = MEMORY | ORDERING | OTHER


@pytest.mark.parametrize("name", PLANTED)
def test_planted_error(name):
    body, pattern = PLANTED[name]
    finding = finding_of(body, shared_mem=252)
    assert re.search(pattern, str(finding), re.DOTALL), finding


def test_report_names_the_callers_and_three_coordinates():
    helper = "__device__ float at(const float* p, int i) {\n  return p[i];  // here\n}"
    body = "if (blockIdx.y == 2 && threadIdx.z == 1 && t == 3) y[0] = at(x, n);"
    finding = finding_of(body, preamble=helper, grid=(1, 3), block=(4, 1, 2), n=128)
    assert "by block (0, 2, 0), thread (3, 0, 1)" in str(finding)
    assert f"called from source.cu:8: {body}" in str(finding)


def test_threads_may_store_the_same_value():
    body = "__shared__ bool any; any = true; __syncthreads(); y[n] = any * x[i]; }"
    y = np.zeros(1, np.float32)
    optest.RawKernel(HEAD + body, "k")(2, 64, (np.full(128, 3, np.float32), y, np.int32(0)))
    assert y == 3


def test_race_checks_can_be_turned_off_alone():
    kernel = optest.RawKernel(HEAD + "y[n] += x[i]; }", "k", check_races=False)
    x, y = np.ones(4, np.float32), np.zeros(1, np.float32)
    kernel(1, 4, (x, y, np.int32(0)))
    assert y == 4
    with pytest.raises(Finding, match="out-of-bounds"):
        kernel(1, 4, (x, y, np.int32(1)))


def test_overlapping_arguments_are_one_memory():
    kernel = optest.RawKernel(HEAD + "y[i] = x[i] + 1; }", "k")
    data = np.zeros(9, np.float32)
    kernel(1, 8, (data[:8], data[:8], np.int32(0)))
    assert data.tolist() == [1] * 8 + [0]
    with pytest.raises(Finding, match=r"race .* args\[0\] and args\[1\]"):
        kernel(1, 8, (data[:8], data[1:], np.int32(0)))
    with pytest.raises(Finding, match="past its end"):  # though the rest of `data` lies there
        kernel(1, 5, (np.ones(5, np.float32), data[:4], np.int32(0)))


def test_a_view_keeps_its_misalignment():
    kernel = optest.RawKernel("__global__ void k(const float4* x, float4* y) { *y = *x; }", "k")
    x, y = np.arange(8, dtype=np.float32), np.zeros(4, np.float32)
    kernel(1, 1, (x[4:], y))
    assert y.tolist() == [4, 5, 6, 7]
    with pytest.raises(Finding, match="misaligned"):
        kernel(1, 1, (x[1:], y))


def test_a_struct_needs_only_its_own_alignment():
    code = "struct P { double a, b; }; __global__ void k(const P* x, P* y) { *y = *x; }"
    optest.RawKernel(code, "k")(1, 1, (np.arange(3.0)[1:], y := np.zeros(2)))
    assert y.tolist() == [1, 2]


@pytest.mark.parametrize("loop", ["while (n == 0) {}", "while (!atomicAdd(y, 0.f)) {}"])
def test_endless_kernel(loop):
    assert "timed out" in str(finding_of(f"{loop}  // here", timeout=0.2))


def test_timeout_from_the_environment(monkeypatch):
    kernel = optest.RawKernel("__global__ void k() { for (;;) __syncthreads(); }", "k")
    monkeypatch.setenv("OPTEST_EMULATOR_TIMEOUT", "0.2")
    with pytest.raises(Finding, match=r"after 0\.2 s"):
        kernel(1, 2, ())
    monkeypatch.setenv("OPTEST_EMULATOR_TIMEOUT", "soon")
    with pytest.raises(ValueError, match="OPTEST_EMULATOR_TIMEOUT='soon'"):
        kernel(1, 2, ())


def test_a_crash_fails_only_its_own_launch():
    code = """__device__ int deep(int n) {
      volatile int pad[64] = {n};
      return n ? deep(n - 1) + pad[0] : 0;
    }
    __global__ void k(int* y, int n) { *y = deep(n); }"""
    kernel, y = optest.RawKernel(code, "k"), np.zeros(1, np.int32)
    with pytest.raises(Finding, match="crashed with SIGSEGV"):
        kernel(1, 1, (y, np.int32(10**8)))
    kernel(1, 1, (y, np.int32(4)))
    assert y == 10
