// Stands in for torch's header of this name, and declares no more than that does.
#pragma once

#include <ATen/cuda/Exceptions.h>
#include <c10/cuda/CUDAStream.h>

namespace at::cuda {

inline cublasHandle_t getCurrentCUDABlasHandle() { return nullptr; }

inline cudaDeviceProp* getCurrentDeviceProperties() {
  static cudaDeviceProp properties;
  return cudaGetDeviceProperties(&properties, 0), &properties;
}

}  // namespace at::cuda
