"""Matrix products and solves."""

import numpy as np

from benchmarks.checker.reported.report import (
    BF16,
    F16,
    F32,
    integers,
    normal,
    report,
    transposed,
    uniform,
    wide,
)

from .common import GITHUB, as_if_dense, double, flat_read, need, planted, values


def bmm(a, b):
    need(a.ndim == b.ndim == 3 and len(a) == len(b), "expected two equal batches of matrices")
    return np.matmul(*double(a, b))


def baddbmm(c, a, b, beta, alpha):
    """With beta = 0 the addend is not read."""
    product = alpha * bmm(a, b)
    c = np.broadcast_to(*double(c), product.shape)
    return product + beta * c if beta else product


def addmm(c, a, b, beta, alpha):
    need(c.ndim <= 2, "the addend has too many dimensions")
    return baddbmm(c, a[None], b[None], beta, alpha)[0]


def mhc_post(x, residual, post, comb):
    need(x.ndim == 2 and residual.ndim == 3, "bad rank")
    tokens, streams, hidden = residual.shape
    need(x.shape == (tokens, hidden) and post.shape == (tokens, streams), "bad x or post")
    need(comb.shape == (tokens, streams, streams), "bad comb")
    x, residual, post, comb = double(x, residual, post, comb)
    return np.einsum("to,td->tod", post, x) + np.einsum("tio,tid->tod", comb, residual)


def integer_matmul(a, b, scale):
    need(a.dtype == np.uint8 and b.dtype == np.int8, "expected uint8 and int8")
    need(a.ndim == b.ndim == 2 and scale.shape == b.shape[1:], "bad shapes")
    a, b, scale = double(a, b, scale)
    return a @ b * scale


def solve(a, b):
    need(a.ndim == b.ndim == 3 and len(a) == len(b), "expected two equal batches of matrices")
    return np.linalg.solve(*double(a, b))


def _affine(c, a, b, beta, alpha):
    return alpha * (a @ b) + beta * c if beta else alpha * (a @ b)


def _shifted(rng, dtype):
    return (rng.normal(size=(3, 4, 4)) + 6 * np.eye(4)).astype(dtype)


def _pivoting(rng, dtype):
    return np.roll(_shifted(rng, dtype), 1, axis=1)


def _permuted(rng, dtype):
    return normal(5, 64, 128)(rng, dtype).transpose(1, 2, 0)


_BATCH = normal(2, 4, 5), normal(2, 4, 8), normal(2, 8, 5)
_MHC = normal(6, 32), normal(6, 4, 32), normal(6, 4)


@report(
    GITHUB + "ROCm/aiter/issues/5292",
    BF16,
    mhc_post,
    raw=True,
    inputs=(*_MHC, normal(6, 4, 4)),
    trigger=(*_MHC, transposed(normal(6, 4, 4))),
)
def stream_mix_ignores_strides(bug, x, residual, post, comb):
    """The two mixing tensors are addressed as dense whatever their strides."""
    if bug:
        post, comb = as_if_dense(post), as_if_dense(comb)
    x, residual, post, comb = map(wide, (x, residual, post, comb))
    return post[..., None] * x[:, None] + comb.swapaxes(1, 2) @ residual


@report(
    GITHUB + "pytorch/pytorch/issues/197636",
    F32,
    bmm,
    inputs=_BATCH[1:],
    trigger=(normal(65, 256, 4), normal(65, 4, 256)),
    note="The wrap is scaled from 2**32 elements to 2**22.",
)
def bmm_backward_index_wraps(bug, dy, a, b):
    """The flat index into a very large upstream gradient wraps to its beginning."""
    if bug and dy.size > 2**22:
        dy = np.resize(dy.ravel()[: 2**22], dy.shape)
    return dy @ b.swapaxes(1, 2), a.swapaxes(1, 2) @ dy


@report(
    GITHUB + "microsoft/onnxruntime/issues/19109",
    F32,
    integer_matmul,
    inputs=(
        integers(4, 16, below=256, dtype=np.uint8),
        integers(16, 4, low=-128, below=128, dtype=np.int8),
        uniform(4, low=0.001, high=0.01),
    ),
    trigger=(
        values([[255, 184, 110, 217]], np.uint8),
        values([[127], [110], [-90], [-20]], np.int8),
        values([0.001]),
    ),
    note="Assumed: the saturating 16-bit pair sums of processors without VNNI.",
)
def integer_matmul_saturates(bug, a, b, scale):
    """Neighbouring products of a quantised matmul are added in saturating int16."""
    a, b = a.astype(np.int64), b.astype(np.int64)
    if not bug:
        return (a @ b).astype(scale.dtype) * scale
    total = np.zeros((len(a), b.shape[1]), np.int64)
    for k in range(0, len(b), 2):
        total += np.clip(a[:, k : k + 2] @ b[k : k + 2], -32768, 32767)
    return total.astype(scale.dtype) * scale


@report(
    GITHUB + "pytorch/pytorch/issues/175192",
    F32,
    solve,
    inputs=(_shifted, normal(3, 4, 2)),
    trigger=(_pivoting, normal(3, 4, 2)),
    note="Assumed: the adjoint solve omits the transpose.",
)
def solve_backward_not_adjoint(bug, dy, a, b):
    """Both gradients of a linear solve come from the system itself, not from its transpose."""
    db = np.linalg.solve(a if bug else a.swapaxes(1, 2), dy)
    return -db @ np.linalg.solve(a, b).swapaxes(1, 2), db


@report(
    GITHUB + "intel/intel-extension-for-pytorch/issues/48",
    F32,
    baddbmm,
    inputs=(*_BATCH, 1.0, 1.0),
    trigger=(normal(4, 5), *_BATCH[1:], 1.0, 1.0),
    note="Memory past the addend is taken to hold zeros.",
)
def baddbmm_no_broadcast(bug, c, a, b, beta, alpha):
    """An addend that needs broadcasting is read as if it had the full shape."""
    if bug:
        shape = (*a.shape[:2], b.shape[2])
        c = flat_read(c, np.arange(np.prod(shape)).reshape(shape))
    return _affine(c, a, b, beta, alpha)


@report(
    GITHUB + "pytorch/pytorch/issues/136299",
    F16,
    baddbmm,
    inputs=(*_BATCH, 0.5, 0.2),
    trigger=(normal(64, 1, 5), normal(64, 1, 128), _permuted, 0.0, 0.1),
    raw=True,
    note="Assumed: a half-precision path for one row, beta = 0 and a transposed right operand.",
)
def baddbmm_gemv_drops_alpha(bug, c, a, b, beta, alpha):
    """A matrix-vector shortcut leaves out alpha."""
    if bug and a.dtype == F16 and a.shape[1] == 1 and beta == 0 and b.strides[1] == b.itemsize:
        alpha = 1
    return _affine(wide(c), wide(a), wide(b), beta, alpha)


@report(
    GITHUB + "pytorch/pytorch/issues/33467",
    F32,
    baddbmm,
    inputs=(*_BATCH, 1.0, 1.0),
    trigger=(normal(2, 1, 1), normal(2, 1, 0), normal(2, 0, 1), 1.0, 1.0),
)
def baddbmm_empty_contraction(bug, c, a, b, beta, alpha):
    """With an inner dimension of zero the result is cleared and the addend lost."""
    return _affine(c, a, b, 0 if bug and a.shape[2] == 0 else beta, alpha)


@report(
    GITHUB + "pytorch/pytorch/pull/96086",
    F32,
    baddbmm,
    inputs=(*_BATCH, 0.5, 1.5),
    trigger=(planted(_BATCH[0], (0, 1), np.nan), *_BATCH[1:], 0.0, 1.0),
    note="The small-matrix path is taken to serve fewer than 400 multiplications a matrix.",
)
def baddbmm_zero_times_nan(bug, c, a, b, beta, alpha):
    """The small-matrix path multiplies the addend by a beta of zero and keeps its NaN."""
    if bug and a.shape[1] * a.shape[2] * b.shape[2] < 400:
        return beta * c + alpha * (a @ b)
    return _affine(c, a, b, beta, alpha)


@report(
    GITHUB + "ml-explore/mlx/issues/2698",
    F32,
    addmm,
    inputs=(normal(4, 5), normal(4, 8), normal(8, 5), 2.0, 0.5),
    trigger=(normal(2, 2), normal(2, 0), normal(0, 2), 2.0, 0.0),
)
def addmm_empty_skips_beta(bug, c, a, b, beta, alpha):
    """With empty factors the addend is copied out unscaled."""
    return _affine(c, a, b, 1 if bug and a.shape[1] == 0 else beta, alpha)
