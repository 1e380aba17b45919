"""The gradients that a torch or JAX reference's own autograd gives, in float64."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optest.model.case import Function
from optest.model.rounding import NDArray, widen
from optest.model.trees import as_tuple

from .autograd import Autograd
from .bridge import Bridge


@dataclass(frozen=True)
class ReferenceGradients:
    """Called as a backward kernel is, but always with a sequence for grad_out."""

    bridge: Bridge
    reference: Function  # of flat arrays of the bridge's library
    wrt: tuple[int, ...]

    def __call__(
        self, grad_outs: Sequence[NDArray], /, *inputs: NDArray, **scalars: Any
    ) -> tuple[NDArray, ...] | None:
        """None if the reference cannot be differentiated, as when it passes through NumPy."""
        home = self.bridge.home
        assert home is not None

        def pull_back(*arrays: Any, **scalars: Any) -> Any:
            on_device = tuple(home.to_device(widen(x)) for x in grad_outs)
            return Autograd(self.reference, self.wrt)(on_device, *arrays, **scalars)

        try:
            gradients = self.bridge.reference(pull_back)(*map(widen, inputs), **scalars)
        except Exception:  # a user's reference may refuse in any way it likes
            return None
        return tuple(widen(np.asarray(gradient)) for gradient in as_tuple(gradients))
