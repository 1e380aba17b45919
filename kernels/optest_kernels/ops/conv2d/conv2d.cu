// A matrix product whose left operand is gathered from zero-padded images: the convolution and
// both of its gradients, as contractions.py describes them. Nothing is unfolded in memory.
#include "contraction.cuh"

template <typename T>
__global__ void __launch_bounds__(kBlock, kResidentTiles<T>)
    convolve(const T* __restrict__ images, const T* __restrict__ b, T* out, Wide<T>* parts,
             const __grid_constant__ Contraction shape) {
  contract_into</*Padded=*/true>(shape, images, b, out, parts);
}
