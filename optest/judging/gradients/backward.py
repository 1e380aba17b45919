"""The session of a backward check: grad_out, the calls, and what probes may ask of them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from optest.judging.operands import Operand
from optest.judging.oracle import Arrays, is_wide, replaced
from optest.judging.session import Session, as_results, require_one_per_output
from optest.judging.statistics import signed_weights
from optest.judging.wording import index_of
from optest.model.case import Case, Gradient
from optest.model.rounding import format_of, round_to
from optest.model.trees import as_tuple
from optest.model.verdict import NAN_HINT, CheckFailure, MalformedGradients
from optest.running.buffers import Buffer
from optest.running.runner import Runner

from .coarseness import require_fine_reference
from .drift import drift
from .finiteness import unsaturated
from .linearisation import Linearisation
from .ordinary import Ordinary
from .pullback import Pullback
from .scrutiny import scrutinise
from .setting import Setting
from .shared_ties import judge_shared_ties
from .symmetry import follows_convention, is_symmetric


class Backward(Session[Pullback]):
    backward = True

    def __init__(
        self, case: Case, runner: Runner, answer: Arrays | None = None, origin: Self | None = None
    ) -> None:
        super().__init__(case, runner)
        self._ordinary: Ordinary | None = origin.given.linearisation.ordinary if origin else None
        assert case.gradient is not None
        self.wrt = wrt = case.gradient.wrt
        self.names = [f"gradient of {case.input_name(position)}" for position in wrt]
        self._outputs = answer or self.oracle.on_given()
        self._live = tuple(
            is_wide(r) and k not in case.unchecked_outputs for k, r in enumerate(self._outputs)
        )
        if not any(self._live):
            raise TypeError("the reference has no floating output, so there is no gradient")
        grad_outs = self._grad_outs(case.gradient)
        self.operands = (*self.grad_out_operands(grad_outs), *self.input_operands(len(grad_outs)))
        dtypes = tuple(x.dtype for x in itertools.compress(grad_outs, self._live))
        self._setting = Setting(case, self.oracle, self._outputs, wrt, self._live, dtypes)
        self.given = self._at_given((*grad_outs, *case.inputs))
        self._told_on_given: set[int] = set()

    def check_given(self) -> float:
        self.baseline = self.run(self.given)
        point, pairs = self.given.linearisation.point, zip(self.wrt, self.baseline, strict=True)
        if symmetric := frozenset(i for i, g in pairs if follows_convention(point, i, g, self.rng)):
            self._setting = replace(self._setting, symmetric=symmetric)
            self.given = self._at_given(self.given.arrays)
        if self.case.probed:
            given = self.given.linearisation
            require_fine_reference(given.point, [x[0].slope for x in given.projections.values()])
        share = scrutinise(self.given, self.baseline, self.run, self.rng)
        self._told_on_given = set(self.given.linearisation.told_from_zeros)
        if self.case.probed:
            self.given.linearisation.prepare_for_probes()
        return share

    def expect(self, arrays: Arrays) -> Pullback | None:
        inputs, given = arrays[len(self._outputs) :], self.given.linearisation
        pairs = zip(arrays, self.given.arrays, self._live, strict=False)
        grad_outs = [new if live else old for new, old, live in pairs]
        if all(x is y for x, y in zip(inputs, given.point.inputs, strict=True)):
            return Pullback((*grad_outs, *inputs), given)  # a new grad_out needs no new slopes
        if not all(is_symmetric(inputs[position]) for position in self._setting.symmetric):
            return None
        outputs = self.oracle.on(inputs)
        if outputs is None or tuple(r.shape for r in outputs) != self._setting.output_shapes:
            return None
        for r, old, grad_out, live in zip(
            outputs, self._outputs, grad_outs, self._live, strict=True
        ):
            # Where the given answer is infinite, as under a mask, this one may be too.
            if live and np.isfinite(old[~self.fitting(r, grad_out.dtype)]).any():
                return None
        linearisation = Linearisation(
            self._setting, inputs, self._setting.flat(outputs), self.rng, given
        )
        return Pullback((*grad_outs, *inputs), linearisation)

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
        experiment.judge(results, lenient=True)

    def verify(self, experiment: Pullback) -> Arrays:
        results = super().verify(experiment)
        for name, position, result in zip(self.names, self.wrt, results, strict=True):
            # A gradient that cancels to nothing is left with no low bits.
            is_wanted = position in self._told_on_given and self.mantissas.wants(name)
            if is_wanted and self._setting.precision.is_full_for(result.dtype):
                self.mantissas.add(name, result, inexact=experiment.uses_last_bits())
        if masked := experiment.without_doubtful():
            super().verify(masked)
        if self.resolves(experiment):
            judge_shared_ties(experiment, self.run)
        return results

    def resolves(self, experiment: Pullback) -> bool:
        return experiment.linearisation.is_resolved

    def try_special(self, arrays: Arrays, operand: Operand) -> None:
        if not operand.is_grad_out:
            if experiment := self.expect(arrays):
                self.verify(experiment)
        elif self._live[operand.position]:
            self._require_propagated(arrays, operand)

    def drifts(self, experiment: Pullback, results: Arrays) -> dict[str, tuple[float, float]]:
        if masked := experiment.without_doubtful():
            experiment, results = masked, self.run(masked)
        linearisation, grad_out = experiment.linearisation, experiment.flat_grad_out()
        triples = zip(self.names, self.wrt, results, strict=True)
        found = {name: drift(linearisation, i, grad_out, result) for name, i, result in triples}
        return {name: each for name, each in found.items() if each}

    def blind_spots(self) -> Iterator[tuple[str, bool]]:
        given = self.given.linearisation
        for position in self._setting.positions if given.point.outputs.size else ():
            if position in self._told_on_given:
                continue
            name, is_flat = self._setting.name(position), given.vanishes(position)
            if not is_flat and position not in given.told_from_zeros:
                raise ValueError(
                    f"no call could tell the {name} from zeros: it is smaller than the error that"
                    " rounding or the tolerance allows. Give inputs on which it is larger"
                )
            yield name, is_flat

    def _at_given(self, arrays: Arrays) -> Pullback:
        outputs = self._setting.flat(self._outputs)
        linearisation = Linearisation(self._setting, self.case.inputs, outputs, self.rng)
        linearisation.ordinary.origin = self._ordinary
        return Pullback(arrays, linearisation)

    def _require_propagated(self, arrays: Arrays, operand: Operand) -> None:
        """The kernel is linear in grad_out, so it shows by itself what an element reaches."""
        planted = ~np.isfinite(arrays[operand.position])
        grad_outs = [np.zeros_like(grad_out) for grad_out in arrays[: len(self._outputs)]]
        marked = replaced(grad_outs, operand.position, planted.astype(operand.dtype))
        reached = self.run(Pullback((*marked, *self.case.inputs), self.given.linearisation))
        results = self.run(Pullback(arrays, self.given.linearisation))
        for name, due, result in zip(self.names, reached, results, strict=True):
            lost = np.asarray((due != 0) & np.isfinite(unsaturated(result)))
            if lost.any() and format_of(result.dtype).has_nan:
                index = index_of(int(lost.argmax()), lost.shape)
                raise CheckFailure(
                    f"{name}: {np.count_nonzero(lost)} of {lost.size} elements are finite, though"
                    f" they depend on a grad_out that is not; the first is at index {index}",
                    [NAN_HINT],
                )

    def _grad_outs(self, gradient: Gradient) -> Arrays:
        if gradient.grad_out is not None:
            return tuple(map(np.asarray, gradient.grad_out))
        declared = gradient.dtypes or self.contract.out_dtype or self.case.plain_floats[0]
        if not isinstance(declared, tuple):
            declared = (declared,) * len(self._outputs)
        require_one_per_output(declared, len(self._outputs))
        grad_outs = []
        for r, dtype, live in zip(self._outputs, declared, self._live, strict=True):
            weights = signed_weights(self.rng, r.shape) * live
            weights = np.abs(weights) if gradient.positive else weights
            grad_outs.append(round_to(weights, dtype if is_wide(r) else r.dtype))
        return tuple(grad_outs)
