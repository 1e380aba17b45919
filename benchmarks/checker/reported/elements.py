"""Bugs in losses, elementwise operators, reductions, gathers and selection."""

import numpy as np

from .operators import (
    cross_entropy,
    cumsum,
    gather,
    gather_coordinates,
    matrix_sum,
    segment_totals,
    softmax,
    softplus,
    top_values,
    total_variation,
)
from .report import BF16, F16, F32, flags, full, integers, normal, report, through, uniform


def distributions(rng, dtype):
    return softmax(rng.normal(size=(8, 64))).astype(dtype)


def padded_distributions(rng, dtype):
    return np.pad(distributions(rng, dtype), [(0, 0), (0, 16)])


def distinct_columns(rng, _):
    return rng.permuted(np.tile(np.arange(20), (8, 1)), axis=1)[:, :6].copy()


@report(
    "https://github.com/linkedin/Liger-Kernel/issues/507",
    F32,
    cross_entropy,
    inputs=(normal(16, 50), integers(16, below=50)),
    note="As run under the interpreter.",
)
def loss_overwritten_by_an_unused_output(bug, x, labels):
    """The unrequested z-loss shares the loss's buffer, and its zeros overwrite the loss."""
    loss = cross_entropy(x, labels)
    return np.zeros_like(loss) if bug else loss


@report(
    "https://github.com/linkedin/Liger-Kernel/issues/1373",
    F32,
    total_variation,
    inputs=(distributions, distributions),
    trigger=(padded_distributions, padded_distributions),
    note="The reported value is a subgradient, but not the zero that the library gives.",
    domain=(0, 1),
)
def total_variation_grad_at_ties(bug, dy, p, q):
    """A two-way select has no branch for equal probabilities and pushes them apart."""
    sign = np.where(p > q, 1, -1).astype(p.dtype) if bug else np.sign(p - q)
    dp = sign * (dy / (2 * len(p)))
    return dp, -dp


@report(
    "https://github.com/jax-ml/jax/issues/2107",
    F32,
    softplus,
    inputs=(normal(20, 30),),
    trigger=(full(4, value=0),),
)
def softplus_grad_at_zero(bug, dy, x):
    """Differentiating through a maximum and an absolute value gives 0 at zero, not a half."""
    slope = np.exp(-softplus(-x))
    return dy * (np.where(x == 0, 0, slope) if bug else slope)


@report(
    "https://github.com/pytorch/pytorch/issues/193754",
    BF16,
    np.floor_divide,
    inputs=(uniform(20, 30, low=-9, high=9), uniform(20, 30, low=1, high=9)),
    trigger=(full(2, value=560), full(2, value=3)),
)
def floor_divide_rounds_every_step(bug, a, b):
    """Each step is rounded to 16 bits, so the result can exceed the true quotient."""
    if not bug or b.size == 1:
        return np.floor_divide(a, b)
    remainder = np.fmod(a, b)
    quotient = through(through(a - remainder, BF16) / b, BF16)
    quotient = through(quotient - ((remainder != 0) & ((remainder < 0) != (b < 0))), BF16)
    whole = np.floor(quotient)
    return np.where(b == 0, a / b, whole + (quotient - whole > 0.5))


@report(
    "https://github.com/vllm-project/vllm/pull/52149",
    F32,
    top_values,
    inputs=(normal(4, 8192), 512),
    trigger=(uniform(2, 32768, low=1, high=1.2), 512),
    note="The 8-bit bins and the room for 4096 candidates are assumed. Values are returned.",
    nan="unspecified",
)
def top_k_candidate_buffer_overflows(bug, x, k):
    """When scores are close together the deciding bin overflows, and its surplus is dropped."""
    if bug:
        with np.errstate(over="ignore"):
            bins = (x.astype(F16).view(np.uint16) & 0xFF00).view(F16)
        deciding = bins == top_values(bins, k)[:, -1:]
        x = np.where(deciding & (deciding.cumsum(-1) > max(4096, k)), -np.inf, x)
    return top_values(x, k)


@report(
    "https://github.com/triton-lang/triton/issues/429",
    F32,
    matrix_sum,
    inputs=(normal(128, 128),),
    note="The factor is the report's; it is assumed for every shape.",
)
def sum_of_sums_counts_replicas(bug, x):
    """Summing the result of another sum gives eight times the total."""
    return matrix_sum(x) * (8 if bug else 1)


@report(
    "https://github.com/triton-lang/triton/issues/5897",
    np.dtype(np.int32),
    cumsum,
    inputs=(integers(8, 64, below=100, dtype=np.int32), 1),
    trigger=(flags(8, 64), 1),
    out_dtype=np.dtype(np.int64),
)
def cumsum_of_booleans_is_a_parity(bug, x, axis):
    """A scan of booleans is not promoted, so it adds modulo two."""
    totals = cumsum(x, axis)
    return totals % 2 if bug and x.dtype == bool else totals


@report(
    "https://github.com/pytorch/pytorch/pull/99709",
    F32,
    gather,
    inputs=(normal(12, 10), 0, integers(6, 10, below=12)),
    trigger=(normal(5, 5), 0, integers(5, 1, low=1, below=5)),
)
def gather_takes_a_single_column_for_an_expanded_index(bug, x, axis, index):
    """An index of one column takes the path for expanded indices, which uses the wrong pitch."""
    out = gather(x, axis, index)
    return x.take(index) if bug and axis == 0 and index.shape[1:] == (1,) else out


@report(
    "https://github.com/pytorch/pytorch/issues/1631",
    F32,
    gather,
    inputs=(normal(8, 20), 1, distinct_columns),
    trigger=(normal(1), 0, integers(2, below=1)),
)
def gather_grad_with_repeated_indices(bug, dy, x, axis, index):
    """The backward scatters without adding, so a repeated index keeps only its last gradient."""
    dx, coordinates = np.zeros_like(x), gather_coordinates(x, axis, index)
    if bug:
        dx[coordinates] = dy
    else:
        np.add.at(dx, coordinates, dy)
    return dx, None, None


@report(
    "https://github.com/pytorch/pytorch/issues/191571",
    F32,
    segment_totals,
    inputs=(normal(32, 8), integers(32, below=4), 4),
    trigger=(normal(8, 4), integers(8, below=1), 1),
)
def fused_gather_reads_before_the_scatter(bug, x, ids, segments):
    """With a single segment the two steps are fused, and the gather reads the zeroed buffer."""
    totals = segment_totals(x, ids, segments)
    return np.zeros_like(totals) if bug and segments == 1 else totals
