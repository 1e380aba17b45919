// A batched product of strided matrices, which serves both gradients too.
#include "contraction.cuh"

template <typename T>
__global__ void __launch_bounds__(kBlock, kResidentTiles<T>)
    matmul(const T* __restrict__ a, const T* __restrict__ b, T* out, Wide<T>* parts,
           const __grid_constant__ Contraction shape) {
  contract_into</*Padded=*/false>(shape, a, b, out, parts);
}
