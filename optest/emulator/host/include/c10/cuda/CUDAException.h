// Stands in for torch's header of this name, and declares no more than that does.
#pragma once

#include <cuda_runtime.h>
#include <optest_torch.h>

#define C10_CUDA_CHECK(call)                                                                      \
  do {                                                                                            \
    const cudaError_t optest_status = call;                                                       \
    TORCH_CHECK(optest_status == cudaSuccess, "CUDA error: ", cudaGetErrorString(optest_status)); \
  } while (0)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
