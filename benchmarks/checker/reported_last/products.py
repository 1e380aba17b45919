"""Matrix products (model-written)."""

import numpy as np

from benchmarks.checker.reported.report import BF16, F32, integers, normal, report

from .common import GITHUB, ceil_div, double, leftovers, need, whole, within


def _sizes(a, b, rank=2):
    need(a.ndim == b.ndim == rank, f"operands of rank {rank}")
    need(a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2], "matching operands")
    return a.shape[-2], a.shape[-1], b.shape[-1]


def matmul(a, b):
    _sizes(a, b)
    return double(a) @ double(b)


def bmm(a, b):
    _sizes(a, b, 3)
    return double(a) @ double(b)


@report(
    GITHUB + "Mojo-Numerics-and-Algorithms-group/NuMojo/pull/382",
    F32,
    matmul,
    inputs=(normal(10, 10), normal(10, 10)),
    trigger=(normal(10, 12), normal(12, 20)),
    note="Leftover columns are assumed to go one at a time, and reads past the end to give zero.",
)
def matmul_loads_vector_for_scalar(bug, a, b):
    """Sixteen neighbours of the left operand are loaded where one should be splatted."""
    m, k, n = _sizes(a, b)
    out = np.zeros((m, n), a.dtype)
    body = n - n % 16
    flat = np.concatenate([a.ravel(), np.zeros(16, a.dtype)])
    for step in range(k):
        lanes = np.arange(body) % 16 if bug else np.zeros(body, int)
        out[:, :body] += flat[np.arange(m)[:, None] * k + step + lanes] * b[step, :body]
        out[:, body:] += a[:, step, None] * b[step, body:]
    return out


@report(
    GITHUB + "Mojo-Numerics-and-Algorithms-group/NuMojo/pull/129",
    F32,
    matmul,
    inputs=(normal(100, 100), normal(100, 100)),
    trigger=(normal(4, 4), normal(4, 4)),
    note="The report says small results; assumed: up to 256 elements get recycled memory.",
)
def matmul_adds_to_unset_result(bug, a, b):
    """The result is never cleared, which shows when its allocation is a small, reused one."""
    m, k, n = _sizes(a, b)
    out = np.zeros((m, n), a.dtype)
    if bug and m * n <= 256:
        out = leftovers(m * n, a.dtype).reshape(m, n)
    for start in range(0, k, 64):
        out += a[:, start : start + 64] @ b[start : start + 64]
    return out


@report(
    GITHUB + "sgl-project/sglang/pull/11368",
    BF16,
    matmul,
    inputs=(normal(32, 128), normal(128, 256)),
    note="Follows the cause as stated. Assumed: 132 programs, tiles of 128, NaN where unwritten.",
)
def persistent_matmul_stores_a_round_ahead(bug, a, b):
    """Each program stores its tile at the position of the tile it will compute next."""
    m, _, n = _sizes(a, b)
    down, across = ceil_div(m, 128), ceil_div(n, 128)
    out = np.full((down, 128, across, 128), np.nan, a.dtype)
    for tile in range(down * across):
        i, j = divmod(tile, across)
        acc = a[i * 128 : (i + 1) * 128] @ b[:, j * 128 : (j + 1) * 128]
        if bug:
            i, j = divmod(tile + 132, across)
        if i < down:
            out[i, : acc.shape[0], j, : acc.shape[1]] = acc
    return out.reshape(down * 128, across * 128)[:m, :n]


def matmul_on_ranks(a, b, ranks):
    whole(ranks)
    return matmul(a, b)


@report(
    GITHUB + "helmholtz-analytics/heat/pull/573",
    F32,
    matmul_on_ranks,
    inputs=(normal(21, 31), normal(31, 45), 3),
    trigger=(normal(21, 3), normal(3, 45), 3),
    note="Ranks are a loop. The repeated pass is assumed to be the one for a rank's last column.",
)
def split_matmul_repeats_unit_block(bug, a, b, ranks):
    """With an inner block of one, the remainder pass adds a column that was already counted."""
    m, k, n = _sizes(a, b)
    whole(ranks)
    block, extra = divmod(k, ranks)
    out = np.zeros((m, n), a.dtype)
    for rank in range(min(ranks, k)):
        start = rank * block + min(rank, extra)
        last = start + block + (rank < extra) - 1
        out += a[:, start : start + block] @ b[start : start + block]
        if rank < extra or (bug and block == 1):
            out += a[:, last, None] * b[last]
    return out


@report(
    GITHUB + "pytorch/pytorch/issues/195163",
    F32,
    bmm,
    inputs=(normal(4, 23, 15), normal(4, 15, 12)),
    trigger=(normal(2, 16, 32767), normal(2, 32767, 16)),
    note="The inner tile is assumed to be 16 long, and memory after the operands to be in use.",
)
def bmm_long_inner_tile_unclipped(bug, a, b):
    """From an inner size of 32767, with both outer sizes at least 16, the last tile overruns."""
    m, k, n = _sizes(a, b, 3)
    body = k - k % 16
    out = a[:, :, :body] @ b[:, :body]
    steps = np.arange(body, k)
    if bug and k >= 32767 and min(m, n) >= 16:
        steps = np.arange(body, ceil_div(k, 16) * 16)
    left = np.concatenate([a.ravel(), leftovers(16, a.dtype)])
    right = np.concatenate([b.ravel(), leftovers(16 * n, b.dtype)])
    for batch in range(len(a)):
        rows = (batch * m + np.arange(m))[:, None] * k + steps
        columns = (batch * k + steps)[:, None] * n + np.arange(n)
        out[batch] += left[rows] @ right[columns]
    return out


def _scaled_sizes(x, w, exponents):
    m, k, n = _sizes(x, w)
    need(k % 32 == 0 and exponents.shape == (k // 32, n), "one exponent for 32 weights")
    within(exponents, 0, 255)
    return m, k, n


def block_scaled_matmul(x, w, exponents):
    _scaled_sizes(x, w, exponents)
    return double(x) @ (double(w) * np.repeat(2.0 ** (double(exponents) - 127), 32, axis=0))


@report(
    GITHUB + "vllm-project/vllm/issues/47303",
    BF16,
    block_scaled_matmul,
    inputs=(normal(8, 256), normal(256, 16), integers(8, 16, low=124, below=129)),
    trigger=(normal(8, 160), normal(160, 16), integers(5, 16, low=124, below=129)),
    note="Weights come unpacked. Assumed: inner tiles of 128, and 0xff after the last scale.",
)
def scaled_matmul_loads_scales_unmasked(bug, x, w, exponents):
    """A partial inner tile reads scale bytes that decode to NaN, which zero weights pass on."""
    m, k, n = _scaled_sizes(x, w, exponents)
    tail = -k % 128
    x, w = np.pad(x, ((0, 0), (0, tail))), np.pad(w, ((0, tail), (0, 0)))
    codes = np.pad(double(exponents), ((0, tail // 32), (0, 0)), constant_values=255 if bug else 0)
    scales = np.where(codes == 255, np.nan, np.exp2(codes - 127))
    out = np.zeros((m, n))
    for start in range(0, k, 128):
        span = np.arange(start, start + 128)
        out += x[:, span] @ (w[span] * scales[span // 32])
    return out


@report(
    GITHUB + "microsoft/onnxruntime/issues/20030",
    F32,
    matmul,
    inputs=(normal(3, 4), normal(4, 3)),
    note="Models the scalar fallback, the only path that the report concerns.",
)
def gemm_reads_panels_at_other_width(bug, a, b):
    """The right operand is packed in panels of 16 columns and consumed in panels of 4."""
    m, k, n = _sizes(a, b)
    panels = ceil_div(n, 16)
    packed = np.pad(b, ((0, 0), (0, -n % 16))).reshape(k, panels, 16).swapaxes(0, 1).ravel()
    width = 4 if bug else 16
    out = np.zeros((m, panels * 16), a.dtype)
    for column in range(0, n, width):
        panel = packed[column * k : (column + width) * k].reshape(k, width)
        out[:, column : column + width] = a @ panel
    return out[:, :n]


def _check_projection(x, w):
    need(x.ndim == w.ndim == 2 and x.shape[1] == w.shape[1], "matching features")
    need(len(w) % 2 == 0, "as many gate rows as up rows")


def gate_up_projection(x, w):
    _check_projection(x, w)
    return double(x) @ double(w).T


@report(
    GITHUB + "linkedin/Liger-Kernel/pull/1413",
    F32,
    gate_up_projection,
    inputs=(normal(8, 32), normal(48, 32, std=0.2)),
    note="One expert's projection on the affected GPU; the lost product is assumed to be 'up'.",
)
def gate_up_backward_loses_a_product(bug, dy, x, w):
    """Of two products that share an accumulator in each step, one never reaches dx."""
    _check_projection(x, w)
    need(dy.shape == (len(x), len(w)), "dy shaped like the output")
    half = len(w) // 2
    dx = np.zeros_like(x)
    for start in range(0, half, 32):
        gate = np.arange(start, min(start + 32, half))
        dx += dy[:, gate] @ w[gate]
        if not bug:
            dx += dy[:, gate + half] @ w[gate + half]
    return dx, dy.T @ x


PAIRS = [
    matmul_loads_vector_for_scalar,
    matmul_adds_to_unset_result,
    persistent_matmul_stores_a_round_ahead,
    split_matmul_repeats_unit_block,
    bmm_long_inner_tile_unclipped,
    scaled_matmul_loads_scales_unmasked,
    gemm_reads_panels_at_other_width,
    gate_up_backward_loses_a_product,
]
