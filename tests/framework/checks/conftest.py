import pytest

from optest import ledger


@pytest.fixture(autouse=True)
def _toy_kernels_stay_out_of_the_matrix(monkeypatch):
    monkeypatch.setattr(ledger, "_open_ledgers", [])
