"""CUDA threads a second in the emulator, and the cost of a launch: python -m benchmarks.emulator"""

import timeit

import numpy as np

import optest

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


def seconds(name: str, threads: int, *, check_races: bool, launches: int = 1) -> float:
    """The best time of one launch, copies included, after checking its result."""
    kernel = optest.RawKernel(SOURCE, name, check_races=check_races)
    x = np.random.default_rng(0).integers(0, 8, threads).astype(np.float32)  # sums are exact
    y = np.zeros_like(expected := EXPECTED[name](x))

    def launch() -> None:
        kernel((threads // BLOCK,), (BLOCK,), (x, y))

    launch()
    np.testing.assert_array_equal(y, expected)
    return min(timeit.repeat(launch, number=launches, repeat=REPEATS)) / launches


def main() -> None:
    print("| Kernel | M threads/s | With race checks |\n|---|---|---|")
    for name in EXPECTED:
        rates = [THREADS / seconds(name, THREADS, check_races=on) / 1e6 for on in (False, True)]
        print(f"| {name} | {rates[0]:.1f} | {rates[1]:.1f} |")
    smallest = seconds("scale", BLOCK, check_races=True, launches=500)
    print(f"\nA launch of one block takes {smallest * 1e6:.0f} us.")


if __name__ == "__main__":
    main()
