"""One call of a backward kernel, as the judging sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from optest.judging.oracle import Arrays
from optest.model.rounding import NDArray
from optest.running.buffers import bits
from optest_kernels.core.dtypes import FLOAT64, is_floating

from .linearisation import Linearisation
from .setting import split


@dataclass(frozen=True)
class Pullback:
    """A grad_out for each output, then the inputs; and the reference's slopes at those inputs."""

    arrays: Arrays
    linearisation: Linearisation

    @property
    def grad_outs(self) -> Arrays:
        return self.arrays[: len(self.linearisation.setting.output_shapes)]

    def flat_grad_out(self) -> NDArray:
        return np.concatenate([x.ravel() for x in self.grad_outs], dtype=FLOAT64, casting="unsafe")

    def uses_last_bits(self) -> bool:
        """Whether grad_out uses its own last bits, as the gradients then should."""
        return all((bits(x) % 2).any() for x in self.grad_outs if is_floating(x.dtype))

    def with_grad_out(self, flat: NDArray) -> "Pullback":
        """`flat` holds values that the dtypes of grad_out can represent."""
        parts = split(flat, self.linearisation.setting.output_shapes)
        stored = [part.astype(old.dtype) for part, old in zip(parts, self.grad_outs, strict=True)]
        return Pullback((*stored, *self.arrays[len(stored) :]), self.linearisation)

    def only(self, outputs: NDArray) -> "Pullback":
        """The same call, with a grad_out of zero but at these outputs."""
        return self.with_grad_out(np.where(outputs, self.flat_grad_out(), 0))

    def without_doubtful(self) -> "Pullback | None":
        """With no grad_out on kinks and masks, their leeway does not cover for their neighbours."""
        doubtful = self.linearisation.doubtful() if self.linearisation.is_resolved else None
        return None if doubtful is None or doubtful.all() else self.only(~doubtful)

    def judge(self, results: Arrays, lenient: bool) -> float:
        if self.linearisation.is_resolved:
            self.linearisation.explore()  # before grad_out is widened, which saves its memory
        return self.linearisation.judge(self.flat_grad_out(), results, lenient)


Run: TypeAlias = Callable[[Pullback], Arrays]  # calls the kernel
