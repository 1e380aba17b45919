"""A small NumPy operator for tests of the framework, so that they compile nothing."""

import numpy as np

import optest

VARIANTS = ["cpu_plain_float32", "cpu_plain_float16", "cpu_onednn_float32"]

HEADER = """
import unittest
import numpy as np
import pytest
import optest
from optest import OpTest

class Base(OpTest):
    def setUp(self):
        self.op_type = "toy"
        self.inputs = {"X": self.rng.standard_normal((3, 5)).astype(self.dtype)}
        self.attrs = {"gain": 3.0}
"""


def reference(x, *, gain):
    return gain * np.tanh(x)


def forward(x, *, gain):
    return (gain * np.tanh(x.astype(np.float32))).astype(x.dtype)


def backward(grad_out, x, *, gain):
    slope = gain * (1 - np.tanh(x.astype(np.float32)) ** 2)
    return (grad_out.astype(np.float32) * slope).astype(x.dtype)


def register():
    optest.register_op(
        "toy", inputs=["X"], outputs=["Out"], attrs={"gain": 1.0}, reference=reference
    )
    for library, dtypes in ("plain", ["float32", "float16"]), ("onednn", ["float32"]):
        optest.register_kernel("toy", library=library, dtypes=dtypes)(forward)
        optest.register_grad("toy", library=library, dtypes=dtypes)(backward)
