"""Checks of registered operators, which OpTest, check_op and the conformance suite share."""

from optest.adapters import xpu  # noqa: F401  registers the place
from optest.emulator import place  # noqa: F401  registers the place
