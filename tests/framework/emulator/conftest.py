import pytest

from optest.emulator.place import EMULATED


@pytest.fixture(autouse=True)
def emulator():
    if reason := EMULATED.missing():
        pytest.skip(reason)
