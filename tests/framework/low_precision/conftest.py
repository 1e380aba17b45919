import pytest

from optest import ledger


@pytest.fixture(autouse=True)
def _toy_kernels_stay_out_of_the_matrix():
    with ledger.recording(alone=True):
        yield
