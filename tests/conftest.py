import os
from pathlib import Path

import pytest

import optest.frontends.operators  # noqa: F401  its places must register before pytester snapshots sys.modules
from optest_kernels.core import call, differences, registry, shortcuts

HOME = Path.home()


@pytest.fixture(scope="session")
def _shipped_kernels():
    """They register once, so they load before any snapshot of the registry or of sys.modules."""
    for op in registry.ops():
        registry.variants(op)


@pytest.fixture
def pytester(_shipped_kernels, pytester, monkeypatch):
    monkeypatch.setenv("HOME", str(HOME))  # pytester hides it, and with it every cache
    return pytester


@pytest.fixture
def scratch_registry(_shipped_kernels):
    """Forgets the operators, kernels and places that a test registers."""
    ops, places = dict(registry._ops), dict(registry._places)
    kernels = {key: dict(table) for key, table in registry._kernels.items()}
    known = list(differences.known)
    yield
    for live, saved in (
        (registry._ops, ops),
        (registry._places, places),
        (registry._kernels, kernels),
    ):
        live.clear()
        live.update(saved)
    differences.known[:] = known
    call._calls.clear()
    shortcuts.known.clear()


@pytest.fixture(autouse=True)
def _failing_cases_stay_out_of_the_checkout(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("OPTEST_FAILURES", str(tmp_path_factory.getbasetemp() / "failures"))


@pytest.fixture
def importable(monkeypatch):
    """Lets a new process import what this one does, installed or not."""
    root = Path(__file__).parents[1]
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(str(root / d) for d in ("", "kernels", "tests"))
    )
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
