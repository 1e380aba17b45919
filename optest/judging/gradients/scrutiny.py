"""The full test of a gradient on the given inputs, down to single elements."""

from itertools import pairwise

import numpy as np

from optest.judging.noise import ELEMENT_LIMIT
from optest.judging.oracle import Arrays
from optest.judging.statistics import finite_or_zero
from optest.model.rounding import NDArray, widen

from .directions import typical
from .groups import Groups
from .projection import Projection
from .pullback import Pullback, Run
from .truncation import judge_truncation

BLOCKS = 16  # parts of grad_out that get a backward call each
BRANCHES = 4  # parts into which the worst block is split again
SMALLEST_BLOCK = 16  # outputs; the noise of so few hides no whole element
SHARP = 2.0**-10  # of a typical element: a projection that shows less needs no finer blocks
DWARFED = 2.0**-6  # a term this much smaller than others is lost in their 16-bit rounding


def scrutinise(experiment: Pullback, results: Arrays, run: Run, rng: np.random.Generator) -> float:
    """Returns the share of the bound that the gradients used."""
    linearisation, setting = experiment.linearisation, experiment.linearisation.setting
    lenient = setting.case.as_probe
    share = experiment.judge(results, lenient)
    if masked := experiment.without_doubtful():
        experiment, results = masked, run(masked)
        share = max(share, experiment.judge(results, lenient))
    if lenient:
        return share
    by_autograd = linearisation.point.autograd(experiment.flat_grad_out())
    for position in setting.positions:
        result, single = (
            results[setting.wrt.index(position)],
            linearisation.projections[position][0],
        )
        groups = single.groups
        if groups.inputs_each > 1:
            _judge_apart(experiment, position, result, _dwarfed(groups, result))
            if position in by_autograd:
                # The worst of many elements is in the tail of any model, so it gets more room.
                worst = _furthest(groups, result, by_autograd.pop(position))
                _judge_apart(experiment, position, result, worst, lenient=True)
            if setting.case.probed:
                _judge_blocks(experiment, position, run)
            is_last = groups.input_ranks == groups.inputs_each - 1  # which loops forget
            single = _judge_apart(experiment, position, result, is_last)
        if groups.inputs_each == 1 or not single.point.directions[position].moves_together:
            judge_truncation(experiment, single, result, run, rng)
    return share


def _judge_apart(
    experiment: Pullback, position: int, result: NDArray, chosen: NDArray, lenient: bool = False
) -> Projection:
    """Give these elements a direction of their own, so that no number of others can hide them."""
    linearisation = experiment.linearisation
    main = linearisation.projections[position][0]
    if chosen.all() or not chosen.any():
        return main
    along = linearisation.along(position, main.slope.direction * chosen)
    linearisation.judge_one(position, experiment.flat_grad_out(), result, lenient, [along])
    return along


def _dwarfed(groups: Groups, result: NDArray) -> NDArray:
    """The elements that are zero, or far smaller than the others of their group."""
    gradient = finite_or_zero(widen(result).ravel())
    sizes = _group_sizes(groups, gradient)
    sizes *= DWARFED
    return np.asarray(np.abs(gradient, out=gradient) <= sizes)


def _furthest(groups: Groups, result: NDArray, by_autograd: NDArray) -> NDArray:
    """The element of each group that is furthest from the reference's own gradient.

    Differences then decide, since that gradient may take another side of a kink, or be wrong.
    """
    expected = finite_or_zero(by_autograd)
    size = np.hypot(expected, _group_sizes(groups, expected)) + np.finfo(float).tiny
    error = finite_or_zero(np.abs(widen(result).ravel() - expected)) / size
    rows = np.empty((groups.count, groups.inputs_each))
    group_of, ranks = groups.of_input, groups.input_ranks
    rows[group_of, ranks] = error
    return np.asarray(ranks == rows.argmax(1)[group_of])


def _group_sizes(groups: Groups, values: NDArray) -> NDArray:
    """For each element, the root mean square of its group."""
    return np.asarray(
        np.sqrt(groups.dot_inputs(values, values) / groups.inputs_each)[groups.of_input]
    )


def _judge_blocks(experiment: Pullback, position: int, run: Run) -> None:
    """Masking grad_out costs backward calls but no reference calls."""
    linearisation = experiment.linearisation
    main, at = linearisation.projections[position][0], linearisation.setting.wrt.index(position)

    def score(outputs: NDArray) -> float:
        masked = experiment.only(outputs)
        found = linearisation.judge_one(position, masked.flat_grad_out(), run(masked)[at], False)
        return float(np.sum([each.scores**2 for each in found], 0).max())

    gentle = DWARFED * np.abs(main.slope.value) <= typical(main.slope.value) / DWARFED**0.5
    if main.groups.outputs_each > 1 and not gentle.all():
        score(gentle)
    ranks = main.groups.output_ranks
    stop = int(ranks.max(initial=0)) + 1
    is_sharp = ELEMENT_LIMIT * main.relative * main.groups.inputs_each**0.5 < SHARP
    start, parts = 0, 2 if is_sharp else BLOCKS
    while stop - start > 1:
        edges = np.unique(np.linspace(start, stop, parts + 1).astype(int)).tolist()
        start, stop = max(pairwise(edges), key=lambda at: score((at[0] <= ranks) & (ranks < at[1])))
        if is_sharp or stop - start <= SMALLEST_BLOCK:
            break
        parts = BRANCHES
