// Stands in for cuBLAS, which many sources include and few call: its plain matrix products only.
#pragma once

#include <cuda_runtime.h>

#include "optest_python.h"

typedef struct cublasContext* cublasHandle_t;
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return *handle = nullptr, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) {
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t, cublasOperation_t turn_a,
                                                cublasOperation_t turn_b, int m, int n, int k,
                                                const float* alpha, const float* a, int lda,
                                                long long a_step, const float* b, int ldb,
                                                long long b_step, const float* beta, float* c,
                                                int ldc, long long c_step, int batches) {
  const optest::Locked locked;
  for (int i = 0; i < batches; ++i)
    optest::call("optest.emulator.host.runtime", "dispatch", "gemm", m, n, k, *alpha, *beta,
                 optest::tuple_of(size_t(a + i * a_step), lda, turn_a == CUBLAS_OP_T),
                 optest::tuple_of(size_t(b + i * b_step), ldb, turn_b == CUBLAS_OP_T),
                 optest::tuple_of(size_t(c + i * c_step), ldc, false));
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t turn_a,
                                  cublasOperation_t turn_b, int m, int n, int k, const float* alpha,
                                  const float* a, int lda, const float* b, int ldb,
                                  const float* beta, float* c, int ldc) {
  return cublasSgemmStridedBatched(handle, turn_a, turn_b, m, n, k, alpha, a, lda, 0, b, ldb, 0,
                                   beta, c, ldc, 0, 1);
}
