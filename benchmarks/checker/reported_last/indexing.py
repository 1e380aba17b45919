"""Selection, gathers and scatters (model-written)."""

import numpy as np

from benchmarks.checker.reported.report import (
    F32,
    integers,
    normal,
    report,
    sliced,
    transposed,
    wide,
)

from .common import GITHUB, as_if_dense, double, need, storage, whole, within


def _check_top(x, k):
    whole(k)
    need(x.ndim == 2 and k <= x.shape[1], "rows of at least k elements")


def mask_below_top(logits, k):
    _check_top(logits, k)
    logits = double(logits)
    return np.where(logits < np.sort(logits, axis=1)[:, -k, None], -np.inf, logits)


@report(
    GITHUB + "vllm-project/vllm/issues/42684",
    F32,
    mask_below_top,
    inputs=(normal(4, 100), 10),
    trigger=(sliced(normal(4, 128), np.s_[:, :100]), 10),
    raw=True,
    note="Top-k only, and out of place. Memory between the rows is assumed to hold zeros.",
)
def top_k_mask_assumes_dense_rows(bug, logits, k):
    """Rows are located by the vocabulary size, whatever their stride."""
    _check_top(logits, k)
    rows = wide(as_if_dense(logits) if bug else logits)
    for row in rows:
        row[row < np.partition(row, row.size - k)[row.size - k]] = -np.inf
    return rows


def top_values(x, k):
    _check_top(x, k)
    return np.sort(double(x), axis=1)[:, ::-1][:, :k]


@report(
    GITHUB + "sgl-project/sglang/issues/36807",
    F32,
    top_values,
    inputs=(normal(2, 4096), 2048),
    trigger=(normal(2, 262144), 2048),
    note="Returns the chosen values, sorted. Buckets are assumed to be float16's high byte.",
)
def radix_top_k_overfills_candidates(bug, x, k):
    """Members of the deciding bucket beyond the first 4096 are never considered."""
    _check_top(x, k)
    with np.errstate(over="ignore"):
        bits = x.astype(np.float16).view(np.uint16)
    buckets = np.where(np.isnan(x), 255, np.where(bits >> 15, ~bits, bits | 0x8000) >> 8)
    out = np.empty((len(x), k), x.dtype)
    for i, (row, bucket) in enumerate(zip(x, buckets, strict=True)):
        from_top = np.bincount(bucket, minlength=256)[::-1].cumsum()
        deciding = 255 - np.searchsorted(from_top, k)
        candidates = row[bucket == deciding]
        if bug:
            candidates = candidates[: max(4096, k)]
        out[i] = np.sort(np.concatenate([row[bucket > deciding], candidates]))[::-1][:k]
    return out


def top_k(x, k):
    """NaN ranks highest, and the lower index wins a tie."""
    _check_top(x, k)
    x = double(x)
    order = np.lexsort((-x, ~np.isnan(x)), axis=1)[:, :k]
    return np.take_along_axis(x, order, axis=1), order


def _some_rows_nan(rng, dtype):
    x = rng.normal(size=(512, 64)).astype(dtype)
    x[::7] = np.nan
    return x


@report(
    GITHUB + "intel/torch-xpu-ops/issues/4839",
    F32,
    top_k,
    inputs=(normal(10, 64), 4),
    trigger=(_some_rows_nan, 4),
    note="The 32 lanes' lists are merged into one; the fast path is taken from exactly 512 rows.",
)
def top_k_leaves_placeholders(bug, x, k):
    """With many rows and k up to 8, NaN and -inf never displace the empty slots' index of -1."""
    _check_top(x, k)
    values, indices = np.full((len(x), k), -np.inf, x.dtype), np.full((len(x), k), -1)
    rows, free = np.arange(len(x)), np.ones(x.shape, bool)
    if bug and k <= 8 and len(x) >= 512:
        free = x > -np.inf
    for slot in range(k):
        best = np.where(free, x, -np.inf).max(axis=1, keepdims=True)
        winners = free & ((x == best) | np.isnan(x))
        found, at = winners.any(axis=1), winners.argmax(axis=1)
        values[found, slot], indices[found, slot] = x[rows, at][found], at[found]
        free[rows, at] = False
    return values, indices


def _check_gather(x, index):
    need(x.ndim == 3 and index.ndim == 2 and len(x) == len(index), "indices for each batch")
    within(index, 0, x.shape[1])


def gather(x, index):
    _check_gather(x, index)
    return double(x)[np.arange(len(x))[:, None], index]


@report(
    GITHUB + "chelsea0x3b/dfdx/pull/588",
    F32,
    gather,
    inputs=(normal(2, 3, 4), integers(2, 3, below=3)),
    trigger=(normal(2, 5, 4), integers(2, 2, below=5)),
    note="Earlier tests are assumed to have kept the axis's length. Reads past the end wrap.",
)
def gather_finds_batch_by_input_length(bug, x, index):
    """An output position is split into batch and row with the input's axis length."""
    _check_gather(x, index)
    _, length, inner = x.shape
    position = np.arange(index.size * inner)
    batch = position // (inner * (length if bug else index.shape[1]))
    row = index.ravel().astype(np.int64)[position // inner]
    source = (batch * length + row) * inner + position % inner
    return x.ravel()[source % x.size].reshape(*index.shape, inner)


def _check_scatter_nd(data, index, updates):
    need(index.ndim == 2 and 1 <= index.shape[1] <= data.ndim, "a list of coordinates")
    need(updates.shape == (len(index), *data.shape[index.shape[1] :]), "an update for each")
    sides = np.array(data.shape[: index.shape[1]])
    within(index, -sides, sides)
    need(len({tuple(at) for at in index % sides}) == len(index), "distinct coordinates")
    return sides


def scatter_nd(data, index, updates):
    _check_scatter_nd(data, index, updates)
    out = double(data)
    out[tuple(index.T)] = double(updates)
    return out


def _distinct_cells(rng, _):
    return np.stack(np.divmod(rng.permutation(48)[:6], 8), axis=1)


@report(
    GITHUB + "ROCm/AMDMIGraphX/pull/4919",
    F32,
    scatter_nd,
    inputs=(normal(6, 8), _distinct_cells, normal(6)),
    trigger=(normal(6, 8), transposed(_distinct_cells), normal(6)),
    raw=True,
    note="Only the scatter fault. Wrong coordinates wrap, and the last write wins.",
)
def scatter_nd_reads_coordinates_in_memory_order(bug, data, index, updates):
    """A coordinate's later components are taken from the next addresses, not by the stride."""
    sides = _check_scatter_nd(data, index, updates)
    if bug:
        memory, offsets = storage(index)
        index = memory[offsets[:, :1] + np.arange(sides.size)]
    out = wide(data)
    for at, update in zip(index, wide(updates), strict=True):
        out[tuple(at % sides)] = update
    return out


def _check_scatter_add(x, index, source):
    need(x.ndim == index.ndim == source.ndim == 2, "matrices")
    need(len(index) <= len(source), "a source for each index")
    need(index.shape[1] <= min(x.shape[1], source.shape[1]), "an index no wider than the others")
    within(index, 0, len(x))


def scatter_add(x, index, source):
    _check_scatter_add(x, index, source)
    out, source = double(x), double(source)
    for i, j in np.ndindex(index.shape):
        out[index[i, j], j] += source[i, j]
    return out


def _expanded_rows(rng, _):
    return np.broadcast_to(rng.integers(0, 20, (340, 1)), (340, 12))


@report(
    GITHUB + "flagos-ai/Torch-FL/issues/349",
    F32,
    scatter_add,
    inputs=(normal(8, 12), integers(16, 12, below=8), normal(16, 12)),
    trigger=(normal(20, 12), _expanded_rows, normal(340, 12)),
    raw=True,
    note="Along the first axis. Memory after the index is assumed to hold zeros.",
)
def scatter_add_assumes_dense_index(bug, x, index, source):
    """The path for matrices walks an expanded index as if every element were stored."""
    _check_scatter_add(x, index, source)
    rows = as_if_dense(index) if bug else index
    out, (count, width) = wide(x), index.shape
    np.add.at(out, (rows, np.arange(width)), wide(source)[:count, :width])
    return out


PAIRS = [
    top_k_mask_assumes_dense_rows,
    radix_top_k_overfills_candidates,
    top_k_leaves_placeholders,
    gather_finds_batch_by_input_length,
    scatter_nd_reads_coordinates_in_memory_order,
    scatter_add_assumes_dense_index,
]
