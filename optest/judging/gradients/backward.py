"""The session of a backward check: grad_out, the calls, and what probes may ask of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from optest.judging.operands import Operand
from optest.judging.oracle import Arrays, as_tuple, is_wide, replaced
from optest.judging.session import Session, as_results, require_one_per_output
from optest.judging.statistics import signed_weights
from optest.judging.wording import index_of
from optest.model.case import Case, Gradient
from optest.model.rounding import NDArray, round_to, widen
from optest.model.verdict import NAN_HINT, CheckFailure, MalformedGradients
from optest.running.buffers import Buffer, bits
from optest.running.runner import Runner
from optest_kernels.core.dtypes import is_floating

from .groups import split
from .linearisation import Linearisation, Setting
from .scrutiny import scrutinise
from .shared_ties import judge_shared_ties

GIVEN_DIRECTIONS = 2  # for each input: one projection can be near zero by chance, two hardly


@dataclass
class Pullback:
    """A grad_out for each output, then the inputs; and the reference's slopes at those inputs."""

    arrays: Arrays
    linearisation: Linearisation
    seed: NDArray = field(init=False)  # every grad_out, widened and joined

    def __post_init__(self) -> None:
        seeds = self.arrays[: len(self.linearisation.setting.output_shapes)]
        self.seed = np.concatenate([widen(seed).ravel() for seed in seeds])

    def has_full_seed(self) -> bool:
        """Whether grad_out uses its own last bits, as the gradients then should."""
        return all(
            (bits(seed) % 2).any()
            for seed in self.arrays[: len(self.linearisation.setting.output_shapes)]
            if is_floating(seed.dtype)
        )

    def with_seed(self, flat: NDArray) -> "Pullback":
        """`flat` holds values that the dtypes of grad_out can represent."""
        parts = split(flat, self.linearisation.setting.output_shapes)
        seeds = [part.astype(old.dtype) for part, old in zip(parts, self.arrays, strict=False)]
        return Pullback((*seeds, *self.arrays[len(seeds) :]), self.linearisation)


class Backward(Session[Pullback]):
    backward = True

    def __init__(self, case: Case, runner: Runner) -> None:
        super().__init__(case, runner)
        assert case.gradient is not None
        self.wrt = wrt = case.gradient.wrt
        self.names = [f"gradient of {case.input_name(position)}" for position in wrt]
        self._outputs = self.oracle.on_given()
        self._live = [
            is_wide(r) and k not in case.unchecked_outputs for k, r in enumerate(self._outputs)
        ]
        if not any(self._live):
            raise TypeError("the reference has no floating output, so there is no gradient")
        seeds = self._seeds(case.gradient)
        self.operands = (*self.grad_out_operands(seeds), *self.input_operands(len(seeds)))
        shapes = tuple(r.shape for r in self._outputs)
        dtypes = tuple(seed.dtype for seed, live in zip(seeds, self._live, strict=True) if live)
        self._setting = Setting(case, wrt, shapes, dtypes, self._flat_reference)
        outputs = self._flat(self._outputs)
        given = Linearisation(self._setting, case.inputs, outputs, self.rng, GIVEN_DIRECTIONS)
        self.given = Pullback((*seeds, *case.inputs), given)
        self._latest = given

    def check_given(self) -> float:
        self.baseline = self.run(self.given)
        if self.case.probed:
            self.given.linearisation.condition()
        return scrutinise(self, self.given, self.baseline)

    def expect(self, arrays: Arrays) -> Pullback | None:
        inputs = arrays[len(self._outputs) :]
        pairs = zip(arrays, self.given.arrays, self._live, strict=False)
        seeds = [new if live else old for new, old, live in pairs]
        for known in self.given.linearisation, self._latest:  # a new grad_out needs no new slopes
            if all(x is y for x, y in zip(inputs, known.inputs, strict=True)):
                return Pullback((*seeds, *inputs), known)
        outputs = self.oracle.on(inputs)
        if outputs is None or tuple(r.shape for r in outputs) != self._setting.output_shapes:
            return None
        for r, old, seed, live in zip(outputs, self._outputs, seeds, self._live, strict=True):
            if live and (~self.fitting(r, seed.dtype) & np.isfinite(old)).any():
                return None
        flat, given = self._flat(outputs), self.given.linearisation
        self._latest = Linearisation(self._setting, inputs, flat, self.rng, 1, given)
        return Pullback((*seeds, *inputs), self._latest)

    def invoke(self, experiment: Pullback, buffers: Sequence[Buffer]) -> Arrays:
        arguments, count = [buffer.array for buffer in buffers], len(self._outputs)
        grad_out = tuple(arguments[:count]) if count > 1 else arguments[0]
        returned = as_tuple(self.call(experiment.arrays, buffers, grad_out, *arguments[count:]))
        if len(returned) != len(self.wrt):
            names = ", ".join(map(self.case.input_name, self.wrt))
            raise MalformedGradients(
                f"the backward kernel returned {len(returned)} gradient(s), expected"
                f" {len(self.wrt)}: one each for {names}",
                ["wrt= chooses the inputs that have a gradient"],
            )
        if any(gradient is None for gradient in returned):
            name = self.names[[gradient is None for gradient in returned].index(True)]
            raise MalformedGradients(f"{name}: the backward kernel returned None")
        results = as_results(returned, self.names)
        for name, result, position in zip(self.names, results, self.wrt, strict=True):
            x = self.case.inputs[position]
            if result.shape != x.shape:
                raise MalformedGradients(f"{name}: the shape is {result.shape}, expected {x.shape}")
            if result.dtype != x.dtype:
                raise CheckFailure(f"{name}: the dtype is {result.dtype}, expected {x.dtype}")
        return results

    def judge(self, experiment: Pullback, results: Arrays) -> None:
        experiment.linearisation.judge(experiment.seed, results, lenient=True)

    def verify(self, experiment: Pullback) -> Arrays:
        results = super().verify(experiment)
        for name, result in zip(self.names, results, strict=True):
            if self.mantissas.wants(name) and self._setting.precision.is_full_for(result.dtype):
                self.mantissas.add(name, result, inexact=experiment.has_full_seed())
        for masked in self.off_kinks(experiment):
            super().verify(masked)
        if self.resolves(experiment):
            judge_shared_ties(self, experiment)
        return results

    def resolves(self, experiment: Pullback) -> bool:
        return experiment.linearisation.is_resolved

    def off_kinks(self, experiment: Pullback) -> Iterator[Pullback]:
        """With no grad_out on the kinks, their leeway no longer covers for their neighbours."""
        kink = experiment.linearisation.point.kink if self.resolves(experiment) else np.False_
        if kink.any() and not kink.all():
            yield experiment.with_seed(np.where(kink, 0, experiment.seed))

    def try_special(self, arrays: Arrays, operand: Operand) -> None:
        if not operand.is_grad_out:
            if experiment := self.expect(arrays):
                self.verify(experiment)
        elif self._live[operand.position]:
            self._require_propagated(arrays, operand)

    def drifts(self, experiment: Pullback, results: Arrays) -> dict[str, tuple[float, float]]:
        for masked in self.off_kinks(experiment):
            experiment, results = masked, self.run(masked)
        found = experiment.linearisation.drifts(experiment.seed, results)
        return {self._setting.name(position): drift for position, drift in found.items()}

    def blind_spots(self) -> Iterator[tuple[str, bool]]:
        for position, flat in self.given.linearisation.blind_spots(self.given.seed):
            yield self._setting.name(position), flat

    def _require_propagated(self, arrays: Arrays, operand: Operand) -> None:
        """The kernel is linear in grad_out, so it shows by itself what an element reaches."""
        planted = ~np.isfinite(arrays[operand.position])
        seeds = [np.zeros_like(seed) for seed in arrays[: len(self._outputs)]]
        marked = replaced(seeds, operand.position, planted.astype(operand.dtype))
        reached = self.run(Pullback((*marked, *self.case.inputs), self.given.linearisation))
        results = self.run(Pullback(arrays, self.given.linearisation))
        for name, due, result in zip(self.names, reached, results, strict=True):
            if (lost := np.asarray((due != 0) & np.isfinite(result))).any():
                index = index_of(int(lost.argmax()), lost.shape)
                raise CheckFailure(
                    f"{name}: {np.count_nonzero(lost)} of {lost.size} elements are finite, though"
                    f" they depend on a grad_out that is not; the first is at index {index}",
                    [NAN_HINT],
                )

    def _flat(self, outputs: Arrays) -> NDArray:
        pairs = zip(outputs, self._live, strict=True)
        return np.concatenate([r.ravel() if live else np.zeros(r.size) for r, live in pairs])

    def _flat_reference(self, inputs: Sequence[NDArray]) -> NDArray:
        return self._flat(self.oracle.near(inputs, self._outputs))

    def _seeds(self, gradient: Gradient) -> Arrays:
        if gradient.grad_out is not None:
            return tuple(map(np.asarray, gradient.grad_out))
        floating = [x.dtype for x in self.case.inputs if is_floating(x.dtype)]
        declared = gradient.dtypes or self.contract.out_dtype or floating[0]
        if not isinstance(declared, tuple):
            declared = (declared,) * len(self._outputs)
        require_one_per_output(declared, len(self._outputs))
        seeds = []
        for r, dtype, live in zip(self._outputs, declared, self._live, strict=True):
            weights = signed_weights(self.rng, r.shape) * live
            weights = np.abs(weights) if gradient.positive else weights
            seeds.append(round_to(weights, dtype if is_wide(r) else r.dtype))
        return tuple(seeds)
