// Stands in for the headers of ATen/cuda and c10/cuda.
#pragma once

#include <cuda_runtime.h>

#include "optest_torch.h"

#define C10_CUDA_CHECK(call)                                                                      \
  do {                                                                                            \
    const cudaError_t optest_status = call;                                                       \
    TORCH_CHECK(optest_status == cudaSuccess, "CUDA error: ", cudaGetErrorString(optest_status)); \
  } while (0)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

struct cublasContext;

namespace c10::cuda {

using CUDAGuard = at::DeviceGuard;
using OptionalCUDAGuard = at::DeviceGuard;
using CUDAStreamGuard = at::DeviceGuard;

struct CUDAStream {
  cudaStream_t stream() const { return nullptr; }
  operator cudaStream_t() const { return nullptr; }
  void synchronize() const {}
};

inline CUDAStream getCurrentCUDAStream(int = 0) { return {}; }
inline CUDAStream getDefaultCUDAStream(int = 0) { return {}; }
inline int current_device() { return 0; }
inline cublasContext* getCurrentCUDABlasHandle() { return nullptr; }

inline cudaDeviceProp* getCurrentDeviceProperties() {
  static cudaDeviceProp properties;
  return cudaGetDeviceProperties(&properties, 0), &properties;
}

}  // namespace c10::cuda
