"""What PTX alone finds and runs, with no help from the source front end."""

import re

import ml_dtypes
import numpy as np
import pytest

import optest
from optest.emulator.findings import Finding
from optest.emulator.function import shipped_function
from optest.emulator.ptx.load import LoadedModule
from optest_kernels import UnsupportedError
from optest_kernels.core import nvrtc
from optest_kernels.core.cuda_launch import Launch
from optest_kernels.core.cuda_program import Program

PREAMBLE = """
#define BARRIER(how, id, threads) \\
    asm volatile("bar." how " %0, %1;" :: "r"(id), "r"(threads) : "memory")
#define COPY(to, from, bytes) asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" \\
    :: "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(bytes) : "memory")
#define COMMIT() asm volatile("cp.async.commit_group;")
#define WAIT(left) asm volatile("cp.async.wait_group " #left ";" ::: "memory")
#define SHARED(p) "r"(unsigned(__cvta_generic_to_shared(p)))
#define INIT(count) __shared__ long long b; \\
    if (!t) asm volatile("mbarrier.init.shared.b64 [%0], " #count ";" :: SHARED(&b) : "memory");
#define ARRIVE(how, more) asm volatile("{ .reg .b64 state; mbarrier." how \\
    ".shared.b64 state, [%0]" more "; }" :: SHARED(&b) : "memory")
#define TIE() asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: SHARED(&b))
#define AWAIT(parity) asm volatile("{ .reg .pred p; again: mbarrier.test_wait.parity.shared.b64" \\
    " p, [%0], " #parity "; @!p bra again; }" :: SHARED(&b) : "memory")
__constant__ float weights[4] = {1, 2, 3, 4};
__device__ int launches;
__device__ __noinline__ float element(const float* p, int i) { return p[i]; }
__device__ __noinline__ void leave_if(bool now) { if (now) asm volatile("exit;"); }
__device__ __noinline__ int deep(volatile int* p, int n) {
  volatile int own[4] = {n};
  return n ? deep(own, n - 1) + p[0] : 0;
}
struct Shape { __device__ virtual float area(float) = 0; };
struct Square : Shape { __device__ float area(float side) { return side * side; } };
struct Line : Shape { __device__ float area(float) { return 0; } };
"""
HEAD = "(const float* x, float* y, int n) { const int t = threadIdx.x; __shared__ float s[128];\n"
X, T = np.arange(1, 129, dtype=np.float32), np.arange(128)

# The kind, words of the report, and a kernel whose fault is at `// here`.
WRONG = {
    "past_the_end": ("out_of_bounds", "index 128 of args.1.", "y[t + 1] = 1;  // here"),
    "const_pointer": ("read_only", "const pointer", "((float*)x)[t] = 2;  // here"),
    "null_pointer": ("out_of_bounds", "null pointer", "((float*)(size_t)n)[t] = 1;  // here"),
    "past_a_constant": (
        "out_of_bounds",
        "__constant__ variable 'weights'",
        "y[t] = weights[t];  // here",
    ),
    "into_the_next_shared_array": (
        "out_of_bounds",
        "byte 512 of the shared variable 's'",
        "__shared__ float next[128]; next[t] = 0;\ns[t + 1] = 1;  // here\n"
        "__syncthreads(); y[t] = s[t] + next[t ^ 1];",
    ),
    "past_dynamic_shared": (
        "out_of_bounds",
        "byte 16 of dynamic shared",
        "extern __shared__ float sized[];\nsized[t] = 1;  // here",
    ),
    "past_a_local_array": (
        "out_of_bounds",
        "byte 16 of the thread's local arrays",
        "float own[4] = {};\nown[t] = 1;  // here\ny[t] = own[n];",
    ),
    "ldg_of_shared": (
        "out_of_bounds",
        "shared or local",
        "s[t] = 1;\ny[t] = __ldg(s + t);  // here",
    ),
    "float4_behind_a_float": (
        "misaligned",
        "byte 0 of the shared variable 'wide'.* 16 bytes",
        "__shared__ float one, wide[128]; if (!t) one = x[0]; wide[t] = x[t]; __syncthreads();\n"
        "float4 v = ((float4*)wide)[t / 4];  // here\ny[t] = one + v.x + v.y + v.z + v.w;",
    ),
    "no_barrier": ("race", "barrier .* is missing", "s[t] = x[t];  // here\ny[t] = s[127 - t];"),
    "no_atomic": ("race", "atomic", "y[n] += x[t];  // here"),
    "unwritten": ("uninitialized", "'s'", "if (n) s[t] = 1;\ny[t] = s[t];  // here"),
    "two_barriers": (
        "divergent_barrier",
        "waiting elsewhere",
        "if (t < 32) {\n__syncthreads();  // here\ny[t] = 1; }\n__syncthreads();",
    ),
    "shuffle_in_a_branch": (
        "divergent_warp",
        "0xffffffff",
        "if (t < 16) y[t] = __shfl_sync(~0u, t, 0);  // here\n__syncthreads();",
    ),
    "division": ("bad_division", "by zero", "y[t] = t / n;  // here"),
    "assertion": ("assertion", "assertion failed", "assert(t < 5);  // here"),
    "trap": ("trap", "__trap", "if (t == 3) __trap();  // here"),
    "no_wait": (
        "missing_wait",
        "copy started by.*COPY",
        "COPY(s + t, x + t, 4); COMMIT(); __syncthreads();\ny[t] = s[t];  // here",
    ),
    "wait_leaves_its_group": (
        "missing_wait",
        "in flight",
        "COPY(s + t, x + t, 4); COMMIT(); WAIT(1);\ny[t] = s[t];  // here",
    ),
    "wait_without_commit": (
        "missing_wait",
        "in flight",
        "COPY(s + t, x + t, 4); WAIT(0);\ny[t] = s[t];  // here",
    ),
    "barrier_before_the_wait": (
        "race",
        "barrier .* is missing",
        "COPY(s + t, x + t, 4); COMMIT(); __syncthreads(); WAIT(0);\n"
        "if (t) y[t] = s[t - 1];  // here",
    ),
    "copy_past_the_end": (
        "out_of_bounds",
        "index 128 of args.0.",
        "COPY(s + t, x + t + 1, 4);  // here",
    ),
    "barrier_of_other_warps": (
        "race",
        "'s'",
        'if (t < 64) s[t] = 1;\nBARRIER("sync", 1 + t / 64, 64);\n'
        "if (t >= 64) y[t] = s[t - 64];  // here",
    ),
    "write_after_arriving": (
        "race",
        "'s'",
        'if (t < 64) { BARRIER("arrive", 1, 128); s[t] = 1; } else { BARRIER("sync", 1, 128);\n'
        "y[t] = s[t - 64]; }  // here",
    ),
    "barrier_never_filled": (
        "divergent_barrier",
        "waits for 96 threads, and only 64 come",
        'if (t < 64) BARRIER("sync", 1, 96);  // here',
    ),
    "copy_over_a_store": (
        "race",
        "two threads write",
        "if (!t) s[n] = 1;\nif (t == 1) COPY(s, x, 4);  // here",
    ),
    "stores_that_differ": ("race", "two threads write", "y[n] = t == 127;  // here"),
    "mbarrier_used_too_soon": ("race", "'b'", 'INIT(128)\nARRIVE("arrive", "");  // here'),
    "mbarrier_never_set_up": (
        "divergent_barrier",
        "be set up",
        '__shared__ long long b;\nARRIVE("arrive", "");  // here',
    ),
    "mbarrier_completed_by_mistake": (
        "divergent_barrier",
        "2 pending",
        'INIT(2) __syncthreads();\nARRIVE("arrive.noComplete", ", 2");  // here',
    ),
    "write_after_an_mbarrier": (
        "race",
        "'s'",
        'INIT(128) __syncthreads(); ARRIVE("arrive", ""); s[t] = 1; AWAIT(0);\n'
        "y[t] = s[127 - t];  // here",
    ),
    "mbarrier_counts_too_few": (
        "race",
        "'s'",
        'INIT(1) __syncthreads(); if (t < 2) s[t] = 1; if (!t) ARRIVE("arrive", ""); AWAIT(0);\n'
        "if (t == 64) y[t] = s[1];  // here",
    ),
    "mbarrier_not_awaited": (
        "missing_wait",
        "in flight",
        "INIT(128) __syncthreads(); COPY(s + t, x + t, 4); TIE(); __syncthreads();\n"
        "y[t] = s[t];  // here",
    ),
    "barrier_of_half_a_warp": (
        "divergent_barrier",
        "whole warps",
        'BARRIER("sync", 1, 16 + n);  // here',
    ),
}

# A kernel, and what it leaves in y.
RIGHT = {
    "double_buffer": (
        "if (t >= 64) return; COPY(s + t, x + t, 4); COMMIT();"
        "COPY(s + 64 + t, x + 64 + t, t < 32 ? 4 : 0);"
        "COMMIT(); WAIT(1); __syncthreads(); y[t] = s[63 - t]; WAIT(0); y[64 + t] = s[64 + t];",
        [*X[63::-1], *X[64:96], *[0] * 32],
    ),
    "copy_left_in_flight": ("COPY(s + t, x + t, 4); y[t] = 1;", 1),
    "producer_and_consumer": (
        'if (t >= 64) { s[t] = x[t]; BARRIER("arrive", 3, 128); }'
        'else { BARRIER("sync", 3, 128); y[t] = s[t + 64]; }',
        [*X[64:], *[0] * 64],
    ),
    "barriers_pass_on_what_they_know": (
        'if (t < 32) s[t] = x[t]; if (t < 64) BARRIER("sync", 1, 64);'
        'if (t >= 32 && t < 96) BARRIER("sync", 2, 64); if (t / 32 == 2) y[t] = s[t - 64];',
        np.where(T // 32 == 2, X - 64, 0),
    ),
    "copies_through_an_mbarrier": (
        "INIT(128) __syncthreads(); COPY(s + t, x + t, 4); TIE(); AWAIT(0); y[t] = s[127 - t];",
        X[::-1],
    ),
    "a_producer_returns_with_copies_tied": (
        "INIT(64) __syncthreads(); if (t < 64) { COPY(s + t, x + t, 4); TIE(); return; }"
        "AWAIT(0); y[t] = s[t - 64];",
        [*[0] * 64, *X[:64]],
    ),
    "one_lane_speaks_for_its_warp": (
        "INIT(4) __syncthreads(); s[t] = x[t]; __syncwarp();"
        'if (t % 32 == 0) { ARRIVE("arrive", ""); AWAIT(0); } __syncwarp(); y[t] = s[127 - t];',
        X[::-1],
    ),
    "threads_drop_out_of_an_mbarrier": (
        'INIT(128) __syncthreads(); if (t > 1) { ARRIVE("arrive_drop", ""); return; }'
        'ARRIVE("arrive", ""); AWAIT(0); s[t] = x[t]; ARRIVE("arrive", ""); AWAIT(1);'
        "y[t] = s[1 - t];",
        [2, 1, *[0] * 126],
    ),
    "one_flag_for_all": ("s[0] = 1; __syncthreads(); y[t % 2] = s[n];", T < 2),
    "unwritten_register": (
        'asm volatile("{ .reg .f32 never; mov.f32 %0, never; }" : "=f"(y[t]));',
        np.nan,
    ),
    "unwritten_local": ("float own[4]; own[n] = 1; y[t] = own[1 + t % 3];", np.nan),
    "half_written_vector": (
        "__shared__ float2 pairs[128]; ((float*)pairs)[2 * t + n] = 1; __syncthreads();"
        "float2 v = pairs[t]; y[t] = v.x + v.y;",
        np.nan,
    ),
    "counted_vote": (
        'int count; asm volatile("{ .reg .pred p; setp.lt.u32 p, %1, 70;'
        ' bar.red.popc.u32 %0, %2, 64, p; }" : "=r"(count) : "r"(t), "r"(t / 64)); y[t] = count;',
        np.where(T < 64, 64, 6),
    ),
    "returned_threads": (
        "if (t >= 20) return; s[t] = x[t]; __syncthreads(); y[t] = s[19 - t];",
        np.where(T < 20, 20 - T, 0),
    ),
    "exit_in_a_function": ("leave_if(t % 2); y[t] = element(x, t);", X * (1 - T % 2)),
    "recursion": ("int one = 1; y[t] = deep(&one, t % 4);", np.array([0, 1, 3, 6])[T % 4]),
    "virtual_call": (
        "Square a; Line b; Shape* volatile shape = t % 2 ? (Shape*)&a : &b;"
        "y[t] = shape->area(x[t]);",
        X * X * (T % 2),
    ),
    "address_spaces": (
        "float own = 0; const float* volatile p = t % 3 == 0 ? x : t % 3 == 1 ? s : &own;"
        "y[t] = __isGlobal(p) + 2 * __isShared(p) + 4 * __isLocal(p);",
        2 ** (T % 3),
    ),
    "lane_registers": (
        'unsigned lane, below; asm("mov.u32 %0, %%laneid; mov.u32 %1, %%lanemask_lt;"'
        ' : "=r"(lane), "=r"(below)); y[t] = lane + __popc(below);',
        T % 32 * 2,
    ),
    "sine_of_a_huge_angle": (
        "y[t] = rintf(1e3f * sinf(x[t] * 1e9f));",
        np.rint(1e3 * np.sin(np.float64(X * np.float32(1e9)))),
    ),
    "global_atomics_flush": (
        "s[t] = 0; atomicAdd(s + t, 1e-40f); atomicAdd(y + t, 1e-40f);"
        "y[t] = (y[t] > 0) + 2 * (s[t] > 0);",
        2,
    ),
    "nan_is_canonical": ("y[t] = __float_as_int(sqrtf(-x[t])) == 0x7fffffff;", 1),
}

BODIES = {name: case[-1] for name, case in WRONG.items()} | {
    name: case[0] for name, case in RIGHT.items()
}
BODIES["count_launches"] = "if (!t) y[0] = ++launches;"
BODIES["endless"] = "while (!atomicAdd(y, 0.f)) {}  // here"
BODIES["bottomless"] = "y[t] = deep(&n, 1 << 30);"
CODE = PREAMBLE + "".join(
    f"__global__ void {name}{HEAD}{body}\n}}\n" for name, body in BODIES.items()
)
PROGRAM = Program(CODE, "source.cu", tuple(BODIES))


def run(name):
    y = np.zeros(128, np.float32)
    shipped_function(PROGRAM, name)(Launch.of(name, 1, 128, 16), [X, y, bytes(4)])
    return y


def marked_line(name):
    return CODE.count("\n", 0, CODE.index("// here", CODE.index(f"void {name}("))) + 1


@pytest.mark.parametrize("name", WRONG)
def test_planted_error(name):
    kind, words, _ = WRONG[name]
    with pytest.raises(Finding, match=re.compile(words, re.DOTALL)) as caught:
        run(name)
    assert (caught.value.kind, caught.value.file) == (kind, "source.cu")
    assert f"source.cu:{marked_line(name)}: " in str(caught.value)


@pytest.mark.parametrize("name", RIGHT)
def test_right_kernel(name):
    np.testing.assert_array_equal(run(name), RIGHT[name][1])


def test_a_device_variable_lasts_from_launch_to_launch():
    assert run("count_launches")[0] + 1 == run("count_launches")[0]


def test_a_hang_or_a_crash_fails_only_its_launch(monkeypatch):
    monkeypatch.setenv("OPTEST_EMULATOR_TIMEOUT", "0.2")
    with pytest.raises(Finding, match="timed out") as caught:
        run("endless")
    assert caught.value.line == marked_line("endless")
    with pytest.raises(Finding, match="stack overflow"):
        run("bottomless")
    assert run("nan_is_canonical").all()


def test_nvidias_libraries_need_no_shims():
    code = """#include <cub/block/block_scan.cuh>
    #include <cuda_fp8.h>
    __global__ void k(const float* x, float* y, int last) {
      using Scan = cub::BlockScan<float, 128>;
      __shared__ Scan::TempStorage storage;
      float sum = float(__nv_fp8_e4m3(x[threadIdx.x]));
      Scan(storage).InclusiveSum(sum, sum);
      y[threadIdx.x + last] = sum;
    }"""
    kernel, y = optest.RawKernel(code, "k"), np.zeros(128, np.float32)
    kernel(1, 128, (X, y, np.int32(0)))
    np.testing.assert_array_equal(y, X.astype(ml_dtypes.float8_e4m3fn).astype(float).cumsum())
    with pytest.raises(Finding, match=r"source\.cu:8: y\[threadIdx"):
        kernel(1, 128, (X, y, np.int32(1)))


def test_a_hand_over_through_libcudacxx_atomics():
    code = """#include <cuda/atomic>
    __global__ void k(int* y, bool orders) {
      cuda::atomic_ref<int, cuda::thread_scope_device> flag(y[0]);
      if (threadIdx.x == 32) {
        y[1] = 7;
        flag.store(1, orders ? cuda::memory_order_release : cuda::memory_order_relaxed);
      } else if (threadIdx.x == 0) {
        while (!flag.load(cuda::memory_order_acquire)) {}
        y[2] = y[1];
      }
    }"""
    kernel, y = optest.RawKernel(code, "k"), np.zeros(3, np.int32)
    with pytest.raises(Finding, match="race"):
        kernel(1, 64, (y, False))
    kernel(1, 64, (y, True))
    assert y.tolist() == [1, 7, 7]


def test_a_pipeline_through_libcudacxx_barriers():
    code = """#include <cuda/barrier>
    __global__ void k(const float* x, float* y) {
      __shared__ cuda::barrier<cuda::thread_scope_block> ready;
      __shared__ float s[64];
      const int t = threadIdx.x;
      if (!t) init(&ready, 64);
      __syncthreads();
      for (int part = 0; part < 2; ++part) {
        cuda::memcpy_async(s + t, x + 64 * part + t, sizeof *x, ready);
        ready.arrive_and_wait();
        y[64 * part + t] = s[63 - t];
        ready.arrive_and_wait();
      }
    }"""
    optest.RawKernel(code, "k")(1, 64, (X, y := np.zeros_like(X)))
    np.testing.assert_array_equal(y, X.reshape(2, 64)[:, ::-1].ravel())


def test_the_same_code_in_another_folder_is_translated_once():
    ptx = nvrtc.compile_program(Program("__global__ void k() {}", "k.cu", ("k",)), "sm_80").ptx
    here, there = (
        LoadedModule(f'{ptx}\n.file 1 "/{folder}/k.cu"', {}).kernel("_Z1kv", "k") for folder in "ab"
    )
    assert here.path == there.path


def test_results_are_those_of_the_ptx():
    code = "__global__ void k(float* y) { y[0] = y[0] * y[0] - 1; y[1] *= 0.5f; }"
    for options, tiny in [((), 2.0**-127), (("--use_fast_math", "-arch=sm_90"), 0)]:
        optest.RawKernel(code, "k", options)(1, 1, (y := np.float32([1 + 2**-12, 2**-126]),))
        assert y.tolist() == [2**-11 + 2**-24, tiny]  # fused, as NVIDIA's compiler leaves it


def test_source_that_only_nvidias_compiler_sees_is_checked_for_races():
    code = "__global__ void k(int* y) {\n#ifdef __CUDACC__\n*y = threadIdx.x;\n#endif\n}"
    with pytest.raises(Finding, match="race"):
        optest.RawKernel(code, "k")(1, 2, (np.zeros(1, np.int32),))


@pytest.mark.parametrize(
    ("named", "body"),
    [
        ("wgmma.fence.sync.aligned", 'asm volatile("wgmma.fence.sync.aligned;");'),
        ("vabsdiff.s32.s32.s32", 'asm("vabsdiff.s32.s32.s32 %0, %0, 1;" : "+r"(*y));'),
        ("max.xorsign.abs.f32", 'asm("max.xorsign.abs.f32 %0, %0, %0;" : "+f"(*(float*)y));'),
        ("memory allocation", "*(int**)y = new int;"),
        ("textures", "*y = tex1Dfetch<int>(*y, 0);"),
    ],
)
def test_what_the_emulator_lacks_is_named_with_its_line(named, body):
    code = f"__global__ void k(int* y) {{\n{body}\n}}"
    with pytest.raises(UnsupportedError, match=f"does not support {named}") as caught:
        optest.RawKernel(code, "k")(1, 1, (np.zeros(2, np.int32),))
    assert f"at source.cu:2: {body}" in str(caught.value)
