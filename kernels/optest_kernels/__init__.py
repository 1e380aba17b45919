"""Production kernels for the CPU, oneDNN, CUDA and cuDNN, behind one function per operator."""

from typing import TYPE_CHECKING

from . import ops as _ops
from .backends.cuda.place import CUDA as _CUDA
from .core import registry as _registry
from .core.errors import UnsupportedError as UnsupportedError

if TYPE_CHECKING:  # operators are found at run time, where editors and type checkers cannot see
    from .ops.batch_norm.op import *
    from .ops.cast.op import *
    from .ops.conv2d.op import *
    from .ops.elementwise_add.op import *
    from .ops.fused_conv2d.op import *
    from .ops.image.op import *
    from .ops.matmul.op import *
    from .ops.mean.op import *
    from .ops.pool2d.op import *
    from .ops.relu.op import *
    from .ops.scale.op import *
    from .ops.softmax.op import *
    from .ops.sum.op import *
else:
    _operators = _ops.public_names()
    globals().update(_operators)
    # `sum` is public too, but `import *` must not hide the built-in from a user's program.
    __all__ = ["UnsupportedError", *sorted(_operators.keys() - {"sum"})]


def _register() -> None:
    """The registry calls this on its first use."""
    _registry.add_place(_CUDA)
    for function in _ops.public_names().values():
        if hasattr(function, "op"):
            _registry.add_op(function.op)
