// Everything that NVRTC would have built in. It is precompiled, and precedes every source.
#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

// Kernels are inlined whole; these two are long and pure, so they stay calls.
#define OPTEST_OUTLINE static __attribute__((noinline, no_sanitize("thread", "undefined")))
OPTEST_OUTLINE float __internal_half2float(unsigned short);
OPTEST_OUTLINE unsigned short __internal_float2half(float, unsigned&, unsigned&);

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <device_launch_parameters.h>
#include <math_constants.h>

#include "optest_abi.h"
#include "optest_intrinsics.h"
#include "optest_maths.h"
#include "optest_sync.h"
#include "optest_atomics.h"
#include "optest_half.h"
#include "optest_keywords.h"
#include "optest_entry.h"
