"""The full test of a gradient on the given inputs, down to single elements."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from .oracle import Arrays
from .rounding import NDArray, widen

if TYPE_CHECKING:
    from .gradients import Backward, Pullback

BLOCKS = 16  # parts of grad_out that get a backward call each
BRANCHES = 4  # parts into which the worst block is split again
SMALLEST_BLOCK = 16  # outputs; the noise of so few hides no whole element


def scrutinise(session: "Backward", trial: "Pullback", results: Arrays) -> float:
    """Returns the share of the bound that the gradients used."""
    share = _judge(trial, results)
    for masked in session.off_kinks(trial):
        trial, results = masked, session.run(masked)
        share = max(share, _judge(trial, results))
    for position, result in zip(session.wrt, results, strict=True):
        if result.size and trial.linearisation.groups[position].inputs_each > 1:
            _judge_suspects(trial, results, position, result)
            if session.subject.probed:
                _judge_blocks(session, trial, position)
    return share


def _judge(trial: "Pullback", results: Arrays) -> float:
    passed = trial.linearisation.judge(trial.seed, results, lenient=False)
    return max((each.share(pooled=True) for found in passed.values() for each in found), default=0)


def _judge_suspects(trial: "Pullback", results: Arrays, position: int, result: NDArray) -> None:
    """Give directions of their own to the elements that loops forget, however many others there
    are: the last of each group, and those left at zero."""
    linearisation = trial.linearisation
    groups = linearisation.groups[position]
    random = next(s.direction for s in linearisation.point.slopes if s.position == position)
    suspects = [groups.input_ranks == groups.inputs_each - 1, widen(result).ravel() == 0]
    if directions := [random * chosen for chosen in suspects if chosen.any() and not chosen.all()]:
        linearisation.judge(trial.seed, results, False, position, directions)


def _judge_blocks(session: "Backward", trial: "Pullback", position: int) -> None:
    """Masking grad_out costs backward calls but no reference calls."""
    ranks = trial.linearisation.groups[position].output_ranks

    def score(block: tuple[int, int]) -> float:
        masked = trial.with_seed(trial.seed * ((block[0] <= ranks) & (ranks < block[1])))
        found = masked.linearisation.judge(masked.seed, session.run(masked), False, only=position)
        return float(sum(each.scores**2 for each in found[position]).max())

    start, stop, parts = 0, int(ranks.max(initial=0)) + 1, BLOCKS
    while stop - start > (1 if parts == BLOCKS else SMALLEST_BLOCK):
        edges = np.unique(np.linspace(start, stop, parts + 1).astype(int)).tolist()
        (start, stop), parts = max(pairwise(edges), key=score), BRANCHES
