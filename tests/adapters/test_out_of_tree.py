"""The conformance suite on kernels that are not ours, each in a process of its own."""

import os
import re
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest

OPENCL = Path(__file__).parents[2] / "examples" / "opencl"
DRIVER_THAT_CANNOT_COMPILE = """
from types import SimpleNamespace

class Error(Exception): pass

def create_some_context(interactive): pass

def CommandQueue(context):
    device = SimpleNamespace(name="New CPU", version="OpenCL 3.0", extensions="cl_khr_fp64")
    return SimpleNamespace(context=context, device=device)

class Program:
    def __init__(self, context, source): pass
    def build(self): raise Error("clBuildProgram failed\\n\\nerror: unknown target CPU 'generic'")
"""

pytestmark = pytest.mark.usefixtures("importable", "untraced")


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def opencl_installed(tmp_path, monkeypatch, importable):
    """The example as an installer would leave it: importable, with its entry point on record."""
    project = tomllib.loads((OPENCL / "pyproject.toml").read_text())["project"]
    ((group, entries),) = project["entry-points"].items()
    record = tmp_path / "optest_opencl-0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0\n")
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (record / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [tmp_path, OPENCL, *sys.path])))


def test_a_device_that_cannot_build_a_program_is_missing(opencl_installed, tmp_path):
    """The example's kernels run for real in the tox environment `opencl`."""
    (tmp_path / "pyopencl.py").write_text(DRIVER_THAT_CANNOT_COMPILE)
    text = python("-m", "optest", "verify", "pool2d", "-m", "opencl and float16", "-k", "nhwc")
    assert re.search(r"pool2d +opencl +plain +skip", text)
    assert "New CPU cannot build a trivial program (error: unknown target CPU 'generic')" in text


@pytest.mark.skipif(not find_spec("paddle"), reason="needs paddlepaddle")
def test_paddle_conforms_but_for_its_known_differences():
    selection = ["-m", "paddle and float32"]
    loading = ["--load", "optest.adapters.paddle", "--optest-require=paddle"]
    matrix = python("-m", "optest", "verify", *loading, *selection)
    assert "ceil_mode keeps a last window" in matrix


def test_collecting_paddles_variants_does_not_import_it():
    code = """if True:
        import sys, optest.cli
        arguments = ["verify", "relu", "--load", "optest.adapters.paddle", "--collect-only"]
        assert optest.cli.main(arguments) == 0 and optest.cli.main(["list"]) == 0
        assert "paddle" not in sys.modules
    """
    assert "paddle" in python("-c", code)
