"""Very large calls that cost little: many copies of a small one, side by side along a batch axis.

The kernel's results must then be copies too, which takes no reference and no error model to see.
That look proves no fault. If it finds a difference, the large call is judged as any other is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from optest.judging.oracle import Arrays
from optest.judging.session import call_kernel
from optest.judging.statistics import finite_or_zero, peak, signed_weights
from optest.model import guesses
from optest.model.case import Case
from optest.model.rounding import NDArray, format_of, round_to, widen
from optest.model.trees import as_tuple, bare
from optest.model.verdict import CheckFailure, KernelRaised
from optest.running.buffers import DENSE, Buffer, bits, layout_with, poison
from optest.running.runner import Runner
from optest_kernels.core.dtypes import Shape, is_floating
from optest_kernels.core.errors import UnsupportedError

from .calls import Drawn, OutputRange, Variation, answers, shapes_of, varied
from .positions import Kind
from .resizing import Dimension, Resizer, resized, size_of

PERIOD = 37  # rows of the small call: a prime, so an index that wraps lands on another row
_ROUNDOFFS = 16  # of the peak, by which a larger call's other order of summation may differ


@dataclass(frozen=True, eq=False)
class Copies:
    resizer: Resizer
    output_range: OutputRange
    dimension: Dimension
    small: Case
    answer: Arrays
    axes: tuple[int | None, ...]  # along which each output repeats; None if it does not

    @classmethod
    def of(
        cls,
        resizer: Resizer,
        output_range: OutputRange,
        dimension: Dimension,
        drawn: Drawn,
    ) -> "Copies | None":
        """None unless the reference treats the dimension as a batch."""
        small, answer = drawn
        if not _may_repeat(resizer, dimension):
            return None
        twice = answers(_repeated(resizer, dimension, small, 2))
        if twice is None or len(twice) != len(answer):
            return None
        axes = tuple(map(_axis_of_copies, answer, twice))
        is_copied = [axis is not None for axis in axes]
        are_alike = (
            copied or a.shape == b.shape
            for copied, a, b in zip(is_copied, answer, twice, strict=True)
        )
        if not (all(are_alike) and (all if small.gradient else any)(is_copied)):
            return None
        return cls(resizer, output_range, dimension, small, answer, axes)

    @property
    def sizes(self) -> list[int]:
        """Of the arrays that a copy adds to, in and out."""
        inputs = [self.small.inputs[at].size for at, _ in self.dimension]
        outputs = [
            y.size for y, axis in zip(self.answer, self.axes, strict=True) if axis is not None
        ]
        return [*inputs, *outputs, *(inputs if self.small.gradient else ())]

    def variation(self, count: int) -> Variation:
        large = varied(_repeated(self.resizer, self.dimension, self.small, count))
        screen = partial(self._are_copies, large, count)
        return Variation(
            large, large.describe_shapes(), large.search.declares_shapes, screen=screen
        )

    def _are_copies(self, large: Case, count: int, runner: Runner) -> bool:
        rng, gradient = np.random.default_rng(0), large.gradient
        pairs = zip(self.answer, self.output_range.dtypes, strict=True)
        likes = [round_to(signed_weights(rng, y.shape), dtype) for y, dtype in pairs]
        repeated = [
            _tiled(y, axis, count)
            for y, axis in zip(likes, self.axes, strict=True)
            if gradient or large.takes_out
        ]
        axes = [dict(self.dimension).get(at) for at in gradient.wrt] if gradient else self.axes
        try:
            few = [x.copy() for x in _results(self.small, likes, runner)]
            many = _results(large, repeated, runner)
        except KernelRaised as raised:
            if large.search.declares_shapes:
                return False
            raise UnsupportedError(raised.summary) from None  # which spares the reference's call
        except CheckFailure:
            return False
        return len(few) == len(many) == len(axes) and all(map(_repeats, few, many, axes))


def _may_repeat(resizer: Resizer, dimension: Dimension) -> bool:
    case = resizer.case
    if case.quantized_outputs or any(each.scheme for each in case.arguments):
        return False
    for (name, _), extent in resizer.followers.items():
        if name in case.search.sizes and dimension.intersection(extent):
            return False  # the copies would take that keyword out of its list
    for at, axis in dimension:
        argument, meaning = case.arguments[at], resizer.positions.get(at)
        if meaning and (meaning.kind is not Kind.INDICES or meaning.is_unique(argument)):
            return False
        if meaning and axis == 0 and guesses.is_sorted_by_design(argument.values):
            return False
    return len(dict(dimension)) == len(dimension)  # no array has it twice


def _tiled(x: NDArray, axis: int | None, count: int) -> NDArray:
    if axis is None:
        return x
    copies = np.repeat(np.expand_dims(x, axis), count, axis)
    return copies.reshape(*x.shape[:axis], count * x.shape[axis], *x.shape[axis + 1 :])


def _repeated(resizer: Resizer, dimension: Dimension, small: Case, count: int) -> Case:
    shapes, axes = shapes_of(small), dict(dimension)
    shapes = resized(shapes, dimension, count * size_of(shapes, dimension))
    inputs = [_tiled(x, axes.get(at), count) for at, x in enumerate(small.inputs)]
    return replace(resizer, case=small).sized(shapes).with_inputs(inputs)


def _longer_axis(short: Shape, long: Shape) -> int | None:
    pairs = enumerate(zip(short, long, strict=True)) if len(short) == len(long) else ()
    axes = [axis for axis, (m, n) in pairs if m != n]
    return axes[0] if len(axes) == 1 else None


def _axis_of_copies(once: NDArray, twice: NDArray) -> int | None:
    axis = _longer_axis(once.shape, twice.shape)
    if axis is None or twice.shape[axis] != 2 * once.shape[axis]:
        return None
    return axis if np.allclose(_tiled(once, axis, 2), twice, 1e-9, 1e-12) else None


def _results(case: Case, likes: Sequence[NDArray], runner: Runner) -> list[NDArray]:
    """`likes` are grad_out, or show the shapes and dtypes of `out`."""
    inputs = [
        Buffer.holding(each.values, layout_with(each.probing_steps), runner.allocate)
        for each in case.arguments
    ]
    arrays, keywords, others = [x.array for x in inputs], dict(case.scalar_values), []
    if case.gradient:
        others = [Buffer.holding(y, DENSE, runner.allocate) for y in likes]
        arrays.insert(0, bare(tuple(x.array for x in others)))
    elif case.takes_out:
        outputs = likes[: len(likes) - len(case.updated)]
        others = [Buffer(y.shape, poison(y.dtype, 0), DENSE, runner.allocate) for y in outputs]
        keywords["out"] = bare(tuple(x.array for x in others))
    returned = call_kernel(runner, tuple(arrays), keywords, "a large call")
    if any(any(x.strays()) for x in (*inputs, *others)):
        raise CheckFailure("the kernel wrote out of bounds")
    if case.gradient:
        return list(map(np.asarray, as_tuple(returned)))
    results = as_tuple(keywords["out"] if case.takes_out else () if returned is None else returned)
    return [*map(np.asarray, results), *(inputs[at].array for at in case.updated)]


def _repeats(few: NDArray, many: NDArray, axis: int | None) -> bool:
    if axis is None:
        return True
    if _longer_axis(few.shape, many.shape) != axis or many.shape[axis] % few.shape[axis]:
        return False
    copies = many.reshape(*few.shape[:axis], -1, *few.shape[axis:])
    if few.dtype == many.dtype and (bits(copies) == bits(np.expand_dims(few, axis))).all():
        return True
    if not is_floating(few.dtype):
        return False
    slack = _ROUNDOFFS * format_of(few.dtype).roundoff * peak(finite_or_zero(widen(few)))
    ends = copies.min(axis), copies.max(axis)
    return all(np.allclose(widen(x), widen(few), 0, slack) for x in ends)
