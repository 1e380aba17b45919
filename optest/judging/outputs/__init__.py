"""The forward check.

structure   the number, shapes and dtypes of the outputs, and the buffers handed over as `out`
judging     their values, under an error model that is completed only while they fail it
quantized   Quantized inputs and outputs, presented as ordinary ones
conventions the rules for overflow and for subnormals
nonfinite   the rule for planted NaNs and infinities
"""

from .forward import Forward

__all__ = ["Forward"]
