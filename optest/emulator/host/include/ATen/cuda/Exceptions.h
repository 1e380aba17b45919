// Stands in for torch's header of this name, and declares no more than that does.
#pragma once

#include <c10/cuda/CUDAException.h>
#include <cublas_v2.h>

#define AT_CUDA_CHECK C10_CUDA_CHECK
