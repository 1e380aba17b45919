"""The backward check. It needs only the forward reference, and a fixed number of calls to it.

backward        the session: grad_out, the calls of the kernel, and what probes may ask of them
linearisation   one set of inputs: its slopes, and an allowance that is refined while they fail
directions      how an input is moved; `symmetry` keeps a symmetric matrix so
slopes          differences of the reference along a direction v, kept for every output
groups          the slices of an input that can be judged apart
projection      <gradient, v> against <grad_out, J v>, and the noise that this is allowed
cancellation    noise from terms that the slopes do not show, sized by `ordinary` inputs
conditioning    noise from rounded inputs and outputs, and from the reference itself
intermediates   noise that a forward kernel is granted too, carried over to the slopes
scrutiny        the further tests that the given inputs get; `truncation` is one of them
coarseness      refuses a reference that does not keep to float64
finiteness, shared_ties and drift are tests that probes get too
locating        from a failed projection to an element
"""

from .backward import Backward

__all__ = ["Backward"]
