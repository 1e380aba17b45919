"""Right kernels give right results and no finding.

NVRTC compiles each source too, so it is real CUDA; and where there is a GPU, the same
expectations are held against it.
"""

import math

import ml_dtypes
import numpy as np
import pytest

import optest
from optest_kernels.backends.cuda.place import CUDA
from optest_kernels.core import nvrtc
from optest_kernels.core.cuda_program import Program

LANES = np.arange(32)


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.cuda)])
def run(request):
    on_gpu = request.param == "gpu"
    if on_gpu and (reason := CUDA.missing()):
        pytest.skip(reason)

    def launch(code, grid, block, *args, name="k", **keywords):
        if not nvrtc.missing():
            nvrtc.compile_program(Program(code.lstrip("\ufeff"), "source.cu", (name,)), "sm_80")
        sent = [CUDA.to_device(a) if on_gpu and isinstance(a, np.ndarray) else a for a in args]
        optest.RawKernel(code, name)(grid, block, sent, **keywords)
        for host, device in zip(args, sent, strict=True):
            if host is not device:
                host[...] = CUDA.to_host(device)

    return launch


def evaluate(run, expressions, dtype, threads=1, preamble=""):
    """The value of each expression in each thread, whose index is `t`."""
    body = "\n".join(f"out[{i * threads} + t] = {text};" for i, text in enumerate(expressions))
    out = np.zeros((len(expressions), threads), dtype)
    kind = {"int64": "long long", "float64": "double"}[out.dtype.name]
    run(
        f"{preamble}\n__global__ void k({kind}* out) {{ int t = threadIdx.x;\n{body}\n}}",
        1,
        threads,
        out,
    )
    return dict(zip(expressions, out.squeeze().tolist(), strict=True))


def test_three_dimensional_launch(run):
    code = """__global__ void k(int* out) {
      int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
      int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
      int* own = out + 3 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
      own[0] = 100 * blockIdx.z + 10 * blockIdx.y + blockIdx.x;
      own[1] = 100 * threadIdx.z + 10 * threadIdx.y + threadIdx.x;
      own[2] = __shfl_sync(0xffffffff, thread, 0) + warpSize;
    }"""
    out = np.zeros((4, 3, 2, 2, 4, 8, 3), np.int32)
    run(code, (2, 3, 4), (8, 4, 2), out)
    bz, by, bx, z, y, x = np.indices(out.shape[:-1])
    expected = np.stack([100 * bz + 10 * by + bx, 100 * z + 10 * y + x, 32 * z + 32], axis=-1)
    np.testing.assert_array_equal(out, expected)


def test_static_shared_memory(run):
    code = """__global__ void k(const float* x, float* y) {
      __shared__ alignas(16) float tile[32][33];
      tile[threadIdx.y][threadIdx.x] = x[(blockIdx.x * 32 + threadIdx.y) * 32 + threadIdx.x];
      __syncthreads();
      y[threadIdx.y * 64 + blockIdx.x * 32 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
    }"""
    x, y = np.arange(2048, dtype=np.float32).reshape(64, 32), np.zeros((32, 64), np.float32)
    run(code, 2, (32, 32), x, y)
    np.testing.assert_array_equal(y, x.T)


@pytest.mark.parametrize(
    ("cpp", "dtype"),
    [("double", np.float64), ("half", np.float16), ("nv_bfloat16", ml_dtypes.bfloat16)],
)
def test_dynamic_shared_memory_in_a_template(run, cpp, dtype):
    code = """#include <cuda_bf16.h>
    namespace sums {
    template <class T, int Step> __global__ void k(const T* x, T* y) {
      extern __shared__ __align__(8) unsigned char bytes[];
      T* part = reinterpret_cast<T*>(bytes);
      part[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
      for (int half = blockDim.x / Step; half; half /= Step) {
        __syncthreads();
        if (threadIdx.x < half) part[threadIdx.x] += part[threadIdx.x + half];
      }
      if (threadIdx.x == 0) y[blockIdx.x] = part[0];
    }}"""
    x, y = np.repeat([1, 2, 3], 64).astype(dtype), np.zeros(3, dtype)
    run(code, 3, 64, x, y, name=f"sums::k<{cpp}, 2>", shared_mem=64 * x.itemsize)
    assert y.tolist() == [64, 128, 192]


def test_shuffles_and_votes(run):
    expected = {
        "__shfl_sync(~0u, t, 5)": [5] * 32,
        "__shfl_sync(~0u, t, 9, 8)": LANES // 8 * 8 + 1,
        "__shfl_up_sync(~0u, t, 3, 16)": np.where(LANES % 16 < 3, LANES, LANES - 3),
        "__shfl_down_sync(~0u, t, 3, 16)": np.where(LANES % 16 > 12, LANES, LANES + 3),
        "__shfl_xor_sync(~0u, (long long)t << 40, 1)": (LANES ^ 1) << 40,
        "__shfl_xor_sync(~0u, t, 16, 16)": LANES % 16,
        "t < 16 ? __shfl_sync(0xffff, t, 1) : __shfl_sync(0xffff0000, t, 17)": LANES // 16 * 16 + 1,
        "__ballot_sync(~0u, t % 2)": [0xAAAAAAAA] * 32,
        "__any_sync(~0u, t == 7) + 2 * __all_sync(~0u, t) + 4 * __all_sync(~0u, 1)": [5] * 32,
        "__match_any_sync(~0u, t / 8)": 0xFF << LANES // 8 * 8,
        "__reduce_add_sync(~0u, t) + __reduce_min_sync(~0u, t - 4)": [492] * 32,
        "t < 4 ? __activemask() : 0": np.where(LANES < 4, 15, 0),
        "__syncthreads_count(t < 5) + 10 * __syncthreads_and(t) + 100 * __syncthreads_or(t)": [105]
        * 32,
    }
    assert evaluate(run, expected, np.int64, 32) == {k: list(v) for k, v in expected.items()}


def test_syncwarp_orders_a_warp(run):
    code = """__global__ void k(int* out) {
      __shared__ int part[64];
      int t = threadIdx.x;
      part[t] = t;
      for (int half = 16; half; half /= 2) {
        __syncwarp();
        if (t % 32 < half) part[t] += part[t + half];
      }
      if (t % 32 == 0) out[t / 32] = part[t];
    }"""
    run(code, 1, 64, out := np.zeros(2, np.int32))
    assert out.tolist() == [sum(range(32)), sum(range(32, 64))]


def test_lanes_may_return_before_a_vote(run):
    code = """__global__ void k(unsigned* out) {
      if (threadIdx.x >= 35) return;
      out[threadIdx.x] = __ballot_sync(0xffffffff, 1);
    }"""
    run(code, 1, 40, out := np.zeros(35, np.uint32))
    assert out.tolist() == [2**32 - 1] * 32 + [7] * 3


def test_atomics(run):
    code = """#include <cuda_bf16.h>
    __global__ void k(int* i, unsigned* u, double* d, __half2* h, nv_bfloat16* b, float* largest) {
      int t = blockIdx.x * blockDim.x + threadIdx.x;
      atomicAdd(i, t), atomicSub(i + 1, 2), atomicMin(i + 2, -t), atomicMax(i + 3, t);
      atomicOr(u, 1u << t % 5), atomicXor(u + 1, t + 1), atomicInc(u + 2, 9), atomicDec(u + 3, 9);
      atomicAdd(d, 0.5), atomicAdd(h, __floats2half2_rn(1, 2)), atomicAdd(b, __float2bfloat16(1));
      int old = *(int*)largest, seen;  // the programming guide's compare-and-swap loop
      do {
        seen = old;
        old = atomicCAS((int*)largest, seen, __float_as_int(fmaxf(t, __int_as_float(seen))));
      } while (old != seen);
    }"""
    dtypes = (np.int32, np.uint32, np.float64, np.float16, ml_dtypes.bfloat16, np.float32)
    arrays = [np.zeros(size, dtype) for size, dtype in zip((4, 4, 1, 2, 1, 1), dtypes, strict=True)]
    run(code, 2, 64, *arrays)
    assert [array.tolist() for array in arrays] == [
        [8128, -256, -127, 127], [31, 128, 8, 2], [64], [128, 256], [128], [127]
    ]  # fmt: skip


def test_shared_histogram_of_bytes(run):
    code = """__global__ void k(const unsigned char* x, unsigned char* copy, unsigned* counts) {
      __shared__ unsigned own[16];
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (threadIdx.x < 16) own[threadIdx.x] = 0;
      __syncthreads();
      atomicAdd(&own[copy[i] = x[i]], 1);  // neighbours in one word do not race
      __syncthreads();
      if (threadIdx.x < 16) atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);
    }"""
    x = np.random.default_rng(0).integers(0, 16, 384, np.uint8)
    run(code, 3, 128, x, np.empty_like(x), counts := np.zeros(16, np.uint32))
    np.testing.assert_array_equal(counts, np.bincount(x))


def test_last_block_reads_what_the_others_fenced(run):
    code = """__device__ unsigned finished = 0;
    __global__ void k(int* parts, int* total) {
      __shared__ bool is_last;
      if (threadIdx.x == 0) {
        parts[blockIdx.x] = blockIdx.x;
        __threadfence();
        is_last = atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1;
      }
      __syncthreads();
      if (is_last && threadIdx.x < gridDim.x) atomicAdd(total, parts[threadIdx.x]);
      if (is_last && threadIdx.x == 1) finished = 0;
    }"""
    run(code, 5, 32, np.zeros(5, np.int32), total := np.zeros(1, np.int32))
    assert total == 10


def test_a_thread_may_spin_until_a_later_one_signals(run):
    code = """__global__ void k(int* flag, int* data) {
      if (threadIdx.x == 63) { data[0] = 7; __threadfence(); atomicExch(flag, 1); }
      if (threadIdx.x == 0) { while (!atomicAdd(flag, 0)) {} __threadfence(); data[1] = data[0]; }
    }"""
    run(code, 1, 64, np.zeros(1, np.int32), data := np.zeros(2, np.int32))
    assert data.tolist() == [7, 7]


def test_vectors_structs_and_constants(run):
    code = """__constant__ float weights[2] = {10, 100};
    struct Affine { char unused; double shift; float scale[2]; };
    __global__ void k(const float4* x, float2* y, Affine f, const int* absent) {
      const int t = threadIdx.x;
      const float4 v = __ldg(x + t);
      if (!absent) y[t] = make_float2(v.x * f.scale[t] + f.shift, (v.y + v.z + v.w) * weights[t]);
    }"""
    affine = np.dtype([("unused", "i1"), ("shift", "f8"), ("scale", "f4", 2)], align=True)
    x, y = np.arange(1, 9, dtype=np.float32), np.zeros(4, np.float32)
    run(code, 1, 2, x, y, np.array((0, 0.5, [2, 3]), affine)[()], None)
    assert y.tolist() == [2.5, 90, 15.5, 2100]


def test_integer_intrinsics_and_conversions(run):
    expected = {
        "__popc(0xf0f0) + 100 * __ffs(8)": 408,
        "__clz(0) + __clzll(1)": 95,
        "__brev(6)": 0x60000000,
        "__umulhi(0x80000000u, 6) + __mulhi(-2, 0x7fffffff)": 2,
        "__umul64hi(1ull << 63, 10)": 5,
        "__mul24(0x1ffffff, 3)": -3,
        "__funnelshift_r(0x10, 1, 36)": 0x10000001,
        "__funnelshift_l(0x80000000, 1, 1)": 3,
        "__byte_perm(0x33221100, 0x77665544, 0x0275)": 0x00227755,
        "__dp4a(0x01ff0203, 0x01020304, 5)": 22,
        "min(-1, 1u) + max(2ll, -3ll)": 3,
        "__float2int_rn(2.5f) + 10 * __float2int_ru(2.1f) + 100 * __double2int_rd(-0.5)": -68,
        "__float2int_rz(3e9f)": 2**31 - 1,
        "__float2uint_rn(-7.0f) + __float2int_rn(__int_as_float(0x7fc00000))": 0,
        "__double2ll_rz(-1e300)": -(2**63),
        "__int2float_rz(0x7fffffff)": 2**31 - 128,
        "__ll2float_ru(16777217)": 16777218,
        "__half2int_rn(__float2half(3.5f))": 4,
    }
    assert evaluate(run, expected, np.int64, preamble="#include <cuda_fp16.h>") == expected


def test_maths(run):
    expected = {
        "expf(t + 1.f) + __logf(t + 2.f)": math.e + math.log(2),
        "rsqrtf(t + 4.f) + rsqrt(t + 16.0) + rcbrtf(t + 8.f)": 1.25,
        "tanh(t + 0.5f) * erff(t + 0.5f)": math.tanh(0.5) * math.erf(0.5),
        "erfinv(t + 0.5204998778130465)": 0.5,
        "normcdff(t + 1.f)": 0.8413447,
        "sinpi(t + 1e6) + cospif(t + 0.5f)": 0,
        "sinpif(t - 2.5f)": -1,
        "__fdividef(1, t + 8) + __saturatef(t + 7) + __fmaf_rn(2, 3, t)": 7.125,
        'max(nanf(""), t + 2.f) + abs(t - 0.5f) + pow(t + 2.f, 3)': 10.5,
        "sizeof(exp(1.f)) + sizeof(rsqrt(1.f)) + sizeof(min(1.f, 2.0))": 16,
        "isnan(sqrtf(t - 1.f)) + isinf(1.f / t)": 2,
        "__fmul_rn(t + 1e-20f, 1e-20f) * 1e20f * 1e20": 1,  # through a subnormal
        "float(hexp(__half(1)))": 2.71875,
        "float(h2sqrt(__floats2bfloat162_rn(4, 9)).y)": 3,
        "float(__hfma(__half(1 + 1 / 1024.), __half(1 + 1 / 1024.), __half(-1)))": 2**-9,
        "float(__hfma2_relu(half2(2, 2), half2(-3, 3), half2(1, 1)).y)": 7,
    }
    actual = evaluate(run, expected, np.float64, preamble="#include <cuda_bf16.h>")
    assert actual == pytest.approx(expected, rel=2e-5, abs=0)


def test_cooperative_groups(run):
    code = """#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    __global__ void k(int* out) {
      __shared__ int sums[4];
      cg::thread_block block = cg::this_thread_block();
      cg::thread_block_tile<16> tile = cg::tiled_partition<16>(block);
      int sum = cg::reduce(tile, int(block.thread_rank()), cg::plus<int>());
      if (tile.thread_rank() == 0) sums[tile.meta_group_rank()] = sum;
      block.sync();
      if (block.thread_rank() < 4) out[threadIdx.x] = sums[3 - threadIdx.x];
    }"""
    run(code, 1, 64, out := np.zeros(4, np.int32))
    assert out.tolist() == [888, 632, 376, 120]


def test_source_as_people_write_it(run):
    code = """\ufeff// __global__ void k(int decoy) — naïve\r
    #include <cuda/std/limits>\r
    #include <cuda/std/cstdint>\r
    #define KERNEL(name) extern "C" __global__ void __launch_bounds__(64, 2) name\r
    #define DYNAMIC extern __shared__\r
    typedef long long int64_t;\r
    __device__ __noinline__ int64_t factorial(int n) { return n ? n * factorial(n - 1) : 1; }\r
    KERNEL(k)(/* int n, */ int64_t* __restrict__ const y,  // (output)\r
              unsigned n, size_t offset) {\r
      DYNAMIC int spare[];\r
      static __shared__ int one;\r
      spare[0] = one = 1;\r
    #if __CUDA_ARCH__ >= 700\r
      #pragma unroll\r
      for (int i = 0; i < n; ++i) y[i] = factorial(i + offset) * spare[0] * one;\r
    #endif\r
      y[n] = cuda::std::numeric_limits<cuda::std::int16_t>::max();\r
    }  // no newline at the end"""
    run(code, 1, 1, y := np.zeros(3, np.int64), np.int32(2), 4, shared_mem=4)
    assert y.tolist() == [24, 120, 32767]
