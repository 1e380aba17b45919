// Stands in for torch's header of this name, and declares no more than that does.
#pragma once

#include <c10/cuda/CUDAStream.h>

namespace c10::cuda {
using CUDAGuard = at::DeviceGuard;
using OptionalCUDAGuard = at::DeviceGuard;
using CUDAStreamGuard = at::DeviceGuard;
}  // namespace c10::cuda
