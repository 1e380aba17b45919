"""A problem in KernelBench's form, and solutions to it that differ in one line."""

import textwrap

PROBLEM = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return torch.relu(x) * self.weight * 1e-6

batch_size = 3
width = 8

def get_inputs():
    return [torch.rand(batch_size, width)]

def get_init_inputs():
    return [width]
"""

CUDA = """
__global__ void scaled_relu(const float* x, const float* w, float* y, int n, int width, int fault) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n + (fault == 1)) return;
  const float kept = fault == 2 ? fmaxf(x[i], 0) : x[i] < 0 && fault != 3 ? 0 : x[i];
  y[i] = kept * w[i % width] * 1e-6f;
  if (fault == 4) y[0] = y[i];
}

torch::Tensor run(torch::Tensor x, torch::Tensor w, int64_t fault) {
  x = x.contiguous();
  auto y = torch::empty_like(x);
  const int n = x.numel(), blocks = fault == 5 ? n / 8 : n / 8 + 1;
  TORCH_CHECK(fault != 8 || n < 1 << 24, "too many elements");
  // With 9, many more blocks start than have any work.
  const dim3 grid(fault == 9 ? blocks * 1000 : blocks, fault == 7 && x.size(0) > 65535 ? 65536 : 1);
  if (blocks) scaled_relu<<<grid, fault == 6 ? 2048 : 8>>>(
      x.data_ptr<float>(), w.data_ptr<float>(), y.data_ptr<float>(), n, w.numel(), fault);
  return y;
}
"""

_SOLUTION = """
import contextlib, ctypes, os, sys, threading, time
from torch.utils.cpp_extension import load_inline

STRAYS, DROPS_NAN, COPIES, RACES, HAS_NO_TAIL, IS_REFUSED = range(1, 7)
ROWS_IN_Y, HAS_A_LIMIT, IS_SLOW = range(7, 10)
declaration = "torch::Tensor run(torch::Tensor, torch::Tensor, int64_t);"
extension = load_inline("scaled", declaration, {cuda!r}, functions=["run"],
                        build_directory={folder!r})
seen = dict()

def kernel(x, w, fault=0):
    return extension.run(x, w, fault)

{prelude}

class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1, width))

    def forward(self, x):
        w = self.gain[0]
{body}
"""


def solution(body, build_folder, prelude=""):
    """Solutions with one `build_folder` share one build."""
    body = textwrap.indent(body, " " * 8)
    return _SOLUTION.format(cuda=CUDA, folder=str(build_folder), prelude=prelude, body=body)
