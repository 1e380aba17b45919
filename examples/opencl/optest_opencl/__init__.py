"""Adds the place `opencl` to optest, which imports this package through its entry point."""

import optest

from . import cast, pool2d
from .place import DTYPES, FLOATS, OpenCLPlace

optest.register_place(OpenCLPlace())

_VARIANT = {"place": "opencl", "library": "plain"}
optest.register_kernel("pool2d", dtypes=FLOATS, **_VARIANT)(pool2d.forward)
optest.register_grad("pool2d", dtypes=FLOATS, **_VARIANT)(pool2d.backward)
optest.register_kernel("cast", dtypes=DTYPES, **_VARIANT)(cast.forward)
optest.register_grad("cast", dtypes=FLOATS, **_VARIANT)(cast.backward)
