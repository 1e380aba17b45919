"""Indices that wrap or are rounded."""

import numpy as np

from ..trial import indices, normal
from . import maths as m
from .maths import BF16, F16, F32
from .pair import fault


@fault("index", F16, lambda x: x * 2, normal(260, 256))
def offset_wraps_in_16_bits(bug, x):
    offsets = np.arange(x.size).astype(np.uint16 if bug else np.int64)
    return x.ravel()[offsets].reshape(x.shape) * 2


@fault("index", F16, lambda table, ids: table[ids], normal(2100, 4), indices(16, below=2100))
def token_ids_pass_through_half(bug, table, ids):
    rows = np.minimum(m.through(ids, F16), len(table) - 1) if bug else ids
    return table[rows]


@fault("index", F16, lambda table, ids: table[ids], normal(260, 128), indices(6, below=260))
def item_embedding_offset_wraps_in_int16(bug, table, ids):
    width = table.shape[-1]
    starts = (ids * width).astype(np.int16 if bug else np.int64)
    return table.ravel()[starts.astype(np.int64)[:, None] + np.arange(width)]


@fault("index", BF16, lambda scores: scores.argmax(-1), normal(4, 264))
def greedy_token_travels_in_a_bfloat16_lane(bug, scores):
    best = scores.argmax(-1)
    return best.astype(F32).astype(BF16).astype(np.int64) if bug else best
