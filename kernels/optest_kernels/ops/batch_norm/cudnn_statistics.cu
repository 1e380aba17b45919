// batch_norm's four per-channel outputs, where cuDNN's own differ from the operator's.
#include "packs.cuh"

// cuDNN's running variance is unbiased; `to_biased` is (n - 1) / n.
template <typename Float>
__global__ void __launch_bounds__(kBlock)
    after_training(const Float* mean, const Float* variance, const Float* batch_mean,
                   const Float* unbiased, double to_biased, double momentum, Float* mean_out,
                   Float* variance_out, i64 channels) {
  GRID_STRIDE (c, channels) {
    mean_out[c] = momentum * mean[c] + (1 - momentum) * batch_mean[c];
    variance_out[c] = momentum * variance[c] + (1 - momentum) * to_biased * unbiased[c];
  }
}

template <typename Float>
__global__ void __launch_bounds__(kBlock)
    after_inference(const Float* mean, const Float* variance, double epsilon, Float* mean_out,
                    Float* variance_out, Float* saved_mean, Float* saved_inverse_std,
                    i64 channels) {
  GRID_STRIDE (c, channels) {
    mean_out[c] = saved_mean[c] = mean[c];
    variance_out[c] = variance[c];
    saved_inverse_std[c] = 1 / sqrt(variance[c] + epsilon);
  }
}
