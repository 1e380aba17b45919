"""Marks a test that runs CUDA source on the CPU without being a test of one variant."""

import pytest

from optest.emulator.place import EMULATED

_reason = EMULATED.missing()
needs_emulator = pytest.mark.skipif(_reason is not None, reason=str(_reason))
