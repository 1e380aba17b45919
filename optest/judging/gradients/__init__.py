"""The backward check. It needs only the forward reference, and a fixed number of calls to it.

slopes          differences of the reference along a direction v, kept for every output
groups          the slices of an input that can be judged apart
projection      <gradient, v> against <grad_out, J v>, and the noise that this is allowed
linearisation   all of these at one set of inputs, refined while a gradient fails
scrutiny        the further tests that the given inputs get
locating        from a failed projection to an element
"""

from .backward import Backward

__all__ = ["Backward"]
