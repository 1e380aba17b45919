"""CUDA threads a second in the emulator, and the cost of a launch: python -m benchmarks.emulator"""

import timeit
from functools import partial

import numpy as np

import optest
from optest.emulator.function import shipped_function
from optest_kernels.core.cuda_launch import Launch
from optest_kernels.core.cuda_program import Program

THREADS, BLOCK, TILE = 2**18, 256, 16
REPEATS = 3
SOURCE = """
__global__ void scale(const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = 2 * x[i];
}

__global__ void tree_sum(const float* x, float* y) {
  __shared__ float partial[256];
  partial[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
  for (int half = blockDim.x / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) y[blockIdx.x] = partial[0];
}

__global__ void shuffle_sum(const float* x, float* y) {
  float sum = x[blockIdx.x * blockDim.x + threadIdx.x];
  for (int by = 16; by; by /= 2) sum += __shfl_down_sync(0xffffffff, sum, by);
  if (threadIdx.x % 32 == 0) atomicAdd(y + blockIdx.x, sum);
}

// Each block squares one 16 x 16 matrix.
__global__ void tile_product(const float* x, float* y) {
  __shared__ float tile[16][16];
  const int row = threadIdx.x / 16, column = threadIdx.x % 16;
  tile[row][column] = x[blockIdx.x * 256 + threadIdx.x];
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < 16; ++k) sum += tile[row][k] * tile[k][column];
  y[blockIdx.x * 256 + threadIdx.x] = sum;
}
"""
EXPECTED = {
    "scale": lambda x: 2 * x,
    "tree_sum": lambda x: x.reshape(-1, BLOCK).sum(axis=1),
    "shuffle_sum": lambda x: x.reshape(-1, BLOCK).sum(axis=1),
    "tile_product": lambda x: np.linalg.matrix_power(x.reshape(-1, TILE, TILE), 2).ravel(),
}


def seconds(name: str, threads: int, *, ptx_alone: bool = False, launches: int = 1) -> float:
    """The best time of one launch with every check on, copies included. Its result is checked."""
    x = np.random.default_rng(0).integers(0, 8, threads).astype(np.float32)  # sums are exact
    y = np.zeros_like(expected := EXPECTED[name](x))
    if ptx_alone:  # as the operators' kernels run, and any source that the host cannot compile
        function = shipped_function(Program(SOURCE, "source.cu", tuple(EXPECTED)), name)
        launch = partial(function, Launch.of(name, threads // BLOCK, BLOCK, 0), (x, y))
    else:
        launch = partial(optest.RawKernel(SOURCE, name), threads // BLOCK, BLOCK, (x, y))
    launch()
    np.testing.assert_array_equal(y, expected)
    return min(timeit.repeat(launch, number=launches, repeat=REPEATS)) / launches


def main() -> None:
    print("| Kernel | M threads/s as PTX | As source and then PTX |\n|---|---|---|")
    for name in EXPECTED:
        rates = [THREADS / seconds(name, THREADS, ptx_alone=alone) / 1e6 for alone in (True, False)]
        print(f"| {name} | {rates[0]:.1f} | {rates[1]:.1f} |")
    smallest = seconds("scale", BLOCK, launches=500)
    print(f"\nA launch of one block through RawKernel takes {smallest * 1e6:.0f} us.")


if __name__ == "__main__":
    main()
