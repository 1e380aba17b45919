"""Right matrix products."""

import numpy as np

from .declare import BF16, F16, F32, I8, I32, integers, normal, right, signed_bytes
from .maths import gelu_tanh, integer_matmul, linear, swiglu
from .parts import blocked_matmul, blocks, lane_sum, through, tree_sum, wide


@right(F32, np.matmul, normal(33, 300), normal(300, 47))
def serial_matmul(a, b):
    return sum(a[:, i, None] * b[i] for i in range(300))


@right(F16, np.matmul, normal(16, 1200), normal(1200, 20))
def split_k_matmul(a, b):
    return sum(blocked_matmul(a[:, split], b[split], 32) for split in blocks(1200, 320))


@right(BF16, np.matmul, normal(32, 256), normal(256, 32), out_dtype=F32)
def matmul_with_float_output(a, b):
    return blocked_matmul(wide(a), wide(b), 64)


@right(F32, np.matmul, normal(20, 2000), normal(2000))
def matrix_vector_by_lanes(a, x):
    return lane_sum(a * x)[:, 0]


@right(
    F16,
    lambda *args: gelu_tanh(linear(*args)),
    normal(24, 128),
    normal(64, 128, std=0.1),
    normal(64),
)
def linear_with_gelu(x, weight, bias):
    return gelu_tanh(blocked_matmul(x, weight.T, 32) + bias)


@right(
    BF16,
    lambda x, gate, up, down: swiglu(x @ gate, x @ up) @ down,
    normal(12, 48),
    normal(48, 96, std=0.15),
    normal(48, 96, std=0.15),
    normal(96, 48, std=0.1),
)
def gated_feed_forward(x, gate, up, down):
    return through(swiglu(x @ gate, x @ up), BF16) @ down


@right(
    F16,
    lambda x, weights, ids: np.einsum("tk,tkn->tn", x, weights[ids]),
    normal(30, 64),
    normal(4, 64, 32, std=0.1),
    integers(30, below=4),
)
def grouped_expert_matmul(x, weights, ids):
    out = np.empty((30, 32), x.dtype)
    for expert in np.unique(ids):
        out[ids == expert] = blocked_matmul(x[ids == expert], weights[expert], 16)
    return out


@right(I8, integer_matmul, signed_bytes(24, 200), signed_bytes(200, 24), out_dtype=I32)
def byte_matmul(a, b):
    return blocked_matmul(a.astype(I32), b.astype(I32), 32)


@right(BF16, linear, normal(50, 64), normal(40, 64, std=0.1), normal(40))
def linear_grad(dy, x, weight, bias):
    return blocked_matmul(dy, weight, 16), blocked_matmul(dy.T, x, 16), tree_sum(dy.T)[:, 0]


@right(F32, np.matmul, normal(3, 20, 36), normal(36, 24))
def broadcast_matmul_grad(dy, a, b):
    return dy @ b.T, (a.mT @ dy).sum(0)


@right(
    F16,
    lambda x, down, up: x @ down @ up,
    normal(24, 64),
    normal(64, 8, std=0.1),
    normal(8, 48, std=0.3),
)
def low_rank_grad(dy, x, down, up):
    hidden, dhidden = through(x @ down, F16), through(dy @ up.T, F16)
    return dhidden @ down.T, x.T @ dhidden, hidden.T @ dy
