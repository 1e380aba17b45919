// Stands in for torch's header of this name, and declares no more than that does.
#pragma once

#include <c10/cuda/CUDAException.h>

namespace c10::cuda {

// Launches run at once and in order, so every stream is the same.
struct CUDAStream {
  cudaStream_t stream() const { return nullptr; }
  operator cudaStream_t() const { return nullptr; }
  void synchronize() const {}
};

inline CUDAStream getCurrentCUDAStream(int = 0) { return {}; }
inline CUDAStream getDefaultCUDAStream(int = 0) { return {}; }
inline int current_device() { return 0; }

}  // namespace c10::cuda

namespace at::cuda {
using namespace c10::cuda;
}
