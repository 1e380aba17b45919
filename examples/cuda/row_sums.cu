// Sums each row of a matrix, with one block of 128 threads a row.
extern "C" __global__ void row_sums(const float* x, float* sums, int width) {
  __shared__ float partial[128];
  const float* row = x + (size_t)blockIdx.x * width;
  float own = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) own += row[i];
  partial[threadIdx.x] = own;
  __syncthreads();
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
#ifndef PLANT_BUG
    __syncthreads();
#endif
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}
