"""The full test of a gradient on the given inputs, down to single elements."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from optest.judging.comparison import truncation
from optest.judging.oracle import Arrays
from optest.judging.statistics import finite_or_zero, rms
from optest.model.rounding import NDArray, widen
from optest.model.verdict import CheckFailure

if TYPE_CHECKING:
    from .backward import Backward, Pullback

BLOCKS = 16  # parts of grad_out that get a backward call each
BRANCHES = 4  # parts into which the worst block is split again
SMALLEST_BLOCK = 16  # outputs; the noise of so few hides no whole element


def scrutinise(session: "Backward", experiment: "Pullback", results: Arrays) -> float:
    """Returns the share of the bound that the gradients used."""
    lenient = session.case.as_probe
    share = _judge(experiment, results, lenient)
    for masked in session.off_kinks(experiment):
        experiment, results = masked, session.run(masked)
        share = max(share, _judge(experiment, results, lenient))
    for position, result in zip(session.wrt, results, strict=True):
        if lenient or not result.size:
            continue
        if experiment.linearisation.groups[position].inputs_each == 1:
            _judge_rounding(experiment, position, result)
        else:
            _judge_suspects(experiment, results, position, result)
            if session.case.probed:
                _judge_blocks(session, experiment, position)
    return share


def _judge(experiment: "Pullback", results: Arrays, lenient: bool) -> float:
    passed = experiment.linearisation.judge(experiment.seed, results, lenient)
    return max(
        (each.share(pooled=not lenient) for found in passed.values() for each in found), default=0
    )


def _judge_rounding(experiment: "Pullback", position: int, result: NDArray) -> None:
    """Each element has a projection of its own, which amounts to knowing its right value."""
    linearisation, setting = experiment.linearisation, experiment.linearisation.setting
    if setting.case.tolerance or not setting.precision.is_full_for(result.dtype):
        return
    slope = linearisation.slopes[position]
    projected = linearisation.groups[position].sum_outputs(experiment.seed * slope.value)
    expected = finite_or_zero(projected / slope.direction)
    arithmetic = setting.precision.accumulated() * np.maximum(np.abs(expected), rms(expected))
    share, complaint = truncation(widen(result).ravel(), expected, arithmetic, result.dtype)
    if share > 1:
        raise CheckFailure(f"{setting.name(position)}: {complaint}")


def _judge_suspects(
    experiment: "Pullback", results: Arrays, position: int, result: NDArray
) -> None:
    """Give directions of their own to the elements that loops forget, however many others there
    are: the last of each group, and those left at zero."""
    linearisation = experiment.linearisation
    groups = linearisation.groups[position]
    random = linearisation.slopes[position].direction
    suspects = [groups.input_ranks == groups.inputs_each - 1, widen(result).ravel() == 0]
    if directions := [random * chosen for chosen in suspects if chosen.any() and not chosen.all()]:
        linearisation.judge(experiment.seed, results, False, position, directions)


def _judge_blocks(session: "Backward", experiment: "Pullback", position: int) -> None:
    """Masking grad_out costs backward calls but no reference calls."""
    ranks = experiment.linearisation.groups[position].output_ranks

    def score(block: tuple[int, int]) -> float:
        masked = experiment.with_seed(experiment.seed * ((block[0] <= ranks) & (ranks < block[1])))
        found = masked.linearisation.judge(masked.seed, session.run(masked), False, only=position)
        return float(np.sum([each.scores**2 for each in found[position]], 0).max())

    start, stop, parts = 0, int(ranks.max(initial=0)) + 1, BLOCKS
    while stop - start > (1 if parts == BLOCKS else SMALLEST_BLOCK):
        edges = np.unique(np.linspace(start, stop, parts + 1).astype(int)).tolist()
        (start, stop), parts = max(pairwise(edges), key=score), BRANCHES
