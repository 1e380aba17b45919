import os
import sys
from pathlib import Path

import pytest

from optest_kernels.core import registry

HOME = Path.home()


@pytest.fixture(scope="session")
def _shipped_kernels():
    """pytester forgets the modules that an inner run imports, and Numba cannot load twice."""
    for op in registry.ops():
        registry.variants(op)


@pytest.fixture
def pytester(_shipped_kernels, pytester, monkeypatch):
    monkeypatch.setenv("HOME", str(HOME))  # pytester hides it, and with it every cache
    return pytester


@pytest.fixture(scope="module")
def untraced():
    """Suspends coverage, which makes a test about 1.4 times slower, here and in new processes.

    It is for long modules that run many cases through code which shorter tests reach too.
    """
    measurement = "coverage" in sys.modules and sys.modules["coverage"].Coverage.current()
    with pytest.MonkeyPatch.context() as patch:
        if measurement:
            patch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)
            measurement.stop()
        yield
        if measurement:
            measurement.start()


@pytest.fixture
def scratch_registry():
    """Forgets the operators, kernels and places that a test registers."""
    with registry.scope():
        yield


@pytest.fixture(autouse=True)
def _failing_cases_are_not_kept(monkeypatch):
    """To shrink each of the many failures that tests provoke would take minutes."""
    monkeypatch.setenv("OPTEST_FAILURES", "")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Turns shrinking and saving on, with time enough on any machine."""
    monkeypatch.setattr("optest.explain.shrinking.SECONDS", 600)
    monkeypatch.setenv("OPTEST_FAILURES", str(folder := tmp_path / "it's a folder"))
    return folder


@pytest.fixture
def importable(monkeypatch):
    """Lets a new process import what this one does, installed or not."""
    root = Path(__file__).parents[1]
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(str(root / d) for d in ("", "kernels", "tests"))
    )
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
