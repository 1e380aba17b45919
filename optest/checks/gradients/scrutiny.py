"""The full test of a gradient on the given inputs, down to single elements."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from ..comparison import truncation
from ..failure import CheckFailure
from ..oracle import Arrays
from ..rounding import NDArray, widen
from ..statistics import finite_or_zero, rms

if TYPE_CHECKING:
    from .backward import Backward, Pullback

BLOCKS = 16  # parts of grad_out that get a backward call each
BRANCHES = 4  # parts into which the worst block is split again
SMALLEST_BLOCK = 16  # outputs; the noise of so few hides no whole element


def scrutinise(session: "Backward", trial: "Pullback", results: Arrays) -> float:
    """Returns the share of the bound that the gradients used."""
    lenient = session.subject.as_probe
    share = _judge(trial, results, lenient)
    for masked in session.off_kinks(trial):
        trial, results = masked, session.run(masked)
        share = max(share, _judge(trial, results, lenient))
    for position, result in zip(session.wrt, results, strict=True):
        if lenient or not result.size:
            continue
        if trial.linearisation.groups[position].inputs_each == 1:
            _judge_rounding(trial, position, result)
        else:
            _judge_suspects(trial, results, position, result)
            if session.subject.probed:
                _judge_blocks(session, trial, position)
    return share


def _judge(trial: "Pullback", results: Arrays, lenient: bool) -> float:
    passed = trial.linearisation.judge(trial.seed, results, lenient)
    return max(
        (each.share(pooled=not lenient) for found in passed.values() for each in found), default=0
    )


def _judge_rounding(trial: "Pullback", position: int, result: NDArray) -> None:
    """Each element has a projection of its own, which amounts to knowing its right value."""
    linearisation, setting = trial.linearisation, trial.linearisation.setting
    if setting.subject.tolerance or not setting.precision.is_full_for(result.dtype):
        return
    slope = linearisation.slopes[position]
    projected = linearisation.groups[position].sum_outputs(trial.seed * slope.value)
    expected = finite_or_zero(projected / slope.direction)
    arithmetic = setting.precision.accumulated() * np.maximum(np.abs(expected), rms(expected))
    share, complaint = truncation(widen(result).ravel(), expected, arithmetic, result.dtype)
    if share > 1:
        raise CheckFailure(f"{setting.name(position)}: {complaint}")


def _judge_suspects(trial: "Pullback", results: Arrays, position: int, result: NDArray) -> None:
    """Give directions of their own to the elements that loops forget, however many others there
    are: the last of each group, and those left at zero."""
    linearisation = trial.linearisation
    groups = linearisation.groups[position]
    random = linearisation.slopes[position].direction
    suspects = [groups.input_ranks == groups.inputs_each - 1, widen(result).ravel() == 0]
    if directions := [random * chosen for chosen in suspects if chosen.any() and not chosen.all()]:
        linearisation.judge(trial.seed, results, False, position, directions)


def _judge_blocks(session: "Backward", trial: "Pullback", position: int) -> None:
    """Masking grad_out costs backward calls but no reference calls."""
    ranks = trial.linearisation.groups[position].output_ranks

    def score(block: tuple[int, int]) -> float:
        masked = trial.with_seed(trial.seed * ((block[0] <= ranks) & (ranks < block[1])))
        found = masked.linearisation.judge(masked.seed, session.run(masked), False, only=position)
        return float(np.sum([each.scores**2 for each in found[position]], 0).max())

    start, stop, parts = 0, int(ranks.max(initial=0)) + 1, BLOCKS
    while stop - start > (1 if parts == BLOCKS else SMALLEST_BLOCK):
        edges = np.unique(np.linspace(start, stop, parts + 1).astype(int)).tolist()
        (start, stop), parts = max(pairwise(edges), key=score), BRANCHES
