"""Inputs that are overwritten, and results that share memory."""

import numpy as np

from ..trial import normal
from . import maths as m
from .maths import F16, F32, F64
from .pair import fault


@fault("aliasing", F32, m.softmax, normal(5, 12), raw=True)
def input_used_as_scratch(bug, x):
    shifted = np.subtract(x, m.row_max(x), out=x if bug else None)
    return np.exp(shifted) / m.row_sum(np.exp(shifted))


@fault("aliasing", F32, np.square, normal(40), raw=True)
def result_is_a_shared_workspace(bug, x, *, state):
    workspace = state.setdefault(x.shape, np.empty(x.shape, F32))
    return np.square(x, out=workspace if bug else None)


@fault("aliasing", F32, np.sin, normal(60), raw=True)
def grad_out_overwritten(bug, dy, x):
    return np.multiply(dy, np.cos(x), out=dy if bug else None)


@fault("aliasing", F32, lambda x, skip: m.relu(x + skip), normal(6, 10), normal(6, 10), raw=True)
def residual_updated_in_place(bug, x, skip):
    return m.relu(np.add(x, skip, out=skip if bug else None))


@fault("aliasing", F64, np.add, normal(30), normal(30), raw=True)
def gradients_live_in_a_reused_buffer(bug, dy, a, b, *, state):
    both = state.setdefault("both", np.empty((2, 30))) if bug else np.empty((2, 30))
    both[...] = dy
    return both[0], both[1]


@fault("aliasing", F32, np.multiply, normal(40), normal(40), raw=True)
def gradient_written_over_the_saved_input(bug, dy, a, b):
    return np.multiply(dy, b, out=b if bug else None), dy * a


@fault("aliasing", F16, m.log_softmax, normal(12, 40), raw=True)
def log_softmax_grad_uses_dy_as_scratch(bug, dy, x):
    wide = dy.astype(F32)
    dx = (wide - m.softmax(x.astype(F32)) * m.row_sum(wide)).astype(F16)
    if bug and dy.flags.writeable:
        dy[...] = dx
    return dx
