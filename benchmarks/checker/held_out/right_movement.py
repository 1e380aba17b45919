"""Right gathers, scatters and selections."""

import numpy as np

from .declare import BF16, F16, F32, I32, integers, normal, right, uniform
from .maths import (
    combine_experts,
    lookup,
    pick,
    row_sum,
    scatter_mean,
    scatter_sum,
    softmax,
    top_values,
)
from .parts import blocks, lane_sum, tiles


@right(BF16, lambda table, ids: table[ids].mean(1), normal(300, 48), integers(20, 9, below=300))
def embedding_bag_mean(table, ids):
    return sum(table[column] for column in ids.T) / 9


@right(F32, scatter_sum, normal(400, 20), integers(400, below=16))
def scatter_add_in_arrival_order(values, ids):
    order = np.arange(400) * 171 % 400
    return scatter_sum(values[order], ids[order])


@right(F16, scatter_mean, normal(60, 32), integers(60, below=16))
def sorted_segment_mean(values, ids):
    order = np.argsort(ids, kind="stable")
    present, starts, counts = np.unique(ids[order], return_index=True, return_counts=True)
    out = np.zeros((16, 32), values.dtype)
    out[present] = np.add.reduceat(values[order], starts) / counts[:, None].astype(values.dtype)
    return out


@right(F16, top_values, normal(12, 700))
def top_k_by_merging_blocks(x):
    return top_values(top_values(tiles(x, 128, -np.inf)).reshape(12, -1))


@right(BF16, lambda x: x.argmax(-1), normal(16, 3000))
def greedy_token(x):
    parts = tiles(x, 256, -np.inf)
    block = parts.max(-1).argmax(-1)
    return block * 256 + pick(parts.argmax(-1), block)


@right(F32, lambda x: softmax(top_values(x, 4)), normal(40, 32))
def renormalised_router_weights(x):
    chosen = top_values(softmax(x), 4)
    return chosen / row_sum(chosen)


@right(
    I32,
    lambda ids: np.bincount(ids, minlength=64)[:64],
    integers(5000, below=64, dtype=I32),
    domain=(0, 63),
)
def histogram_with_private_bins(ids):
    return sum((ids[block, None] == np.arange(64)).sum(0) for block in blocks(5000, 512))


@right(F16, lookup, normal(50, 32), integers(4, 60, below=50))
def embedding_grad(dy, table, ids):
    return scatter_sum(dy.reshape(-1, 32)[::-1], ids.ravel()[::-1], 50), None


@right(BF16, combine_experts, normal(20, 4, 64), uniform(20, 4))
def expert_combine_grad(dy, outputs, weights):
    return dy[:, None] * weights[..., None], lane_sum(outputs * dy[:, None])[..., 0]
