// Stands in for a header that NVIDIA ships in a wheel of its own. Both functions do nothing.
#pragma once

#include <cuda_runtime_api.h>

extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();
