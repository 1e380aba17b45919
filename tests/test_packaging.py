import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("untraced")

ROOT = Path(__file__).parents[1]


def test_the_folder_kernels_is_no_package():
    assert not (ROOT / "kernels/__init__.py").exists()  # it would shadow Hugging Face's `kernels`


def test_a_wheel_built_from_the_sdist_is_whole_and_verifies_outside_the_checkout(tmp_path):
    pytest.importorskip("build.__main__")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert shipped == {
        path.relative_to(package.parent).as_posix()
        for package in (ROOT / "optest", ROOT / "kernels/optest_kernels")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    untraced = {name: value for name, value in os.environ.items() if "COVERAGE" not in name}
    verify = subprocess.run(
        [sys.executable, "-m", "optest", "verify", "relu", "-m", "cpu and float32"],
        env=untraced | {"PYTHONPATH": str(tmp_path / "site")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert verify.returncode == 0, verify.stdout + verify.stderr
    assert "+grad" in verify.stdout


@pytest.mark.skipif(not shutil.which("actionlint"), reason="install actionlint")
def test_the_workflow_passes_actionlint():
    result = subprocess.run(["actionlint", *ROOT.glob(".github/workflows/*.yml")], cwd=ROOT)
    assert result.returncode == 0
