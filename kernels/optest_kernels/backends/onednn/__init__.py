"""oneDNN through ctypes. Importing this loads nothing; the first use does.

A kernel describes its arrays, asks for a primitive, and runs it:

    data = Tensor.dense(x.shape)
    softmax = primitive("softmax_forward", Prop.INFERENCE, Algorithm.SOFTMAX, data, data, axis)
    softmax.run({Arg.SRC: x, Arg.DST: out})
"""

from .bfloat16 import kernel, reads
from .constants import Algorithm, Arg, Normalization, Prop
from .layout import Layout, Tensor
from .library import missing
from .primitives import Primitive, primitive, recording, reorder

__all__ = [
    "Algorithm",
    "Arg",
    "Layout",
    "Normalization",
    "Primitive",
    "Prop",
    "Tensor",
    "kernel",
    "missing",
    "primitive",
    "reads",
    "recording",
    "reorder",
]
