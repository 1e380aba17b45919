import shutil
from pathlib import Path

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "cuda"


def test_the_example_passes_and_counts_only_as_emulated(pytester, importable):
    shutil.copytree(EXAMPLE, pytester.path, dirs_exist_ok=True)
    result = pytester.runpytest_subprocess(
        "-p", "optest.plugin", "--optest-require=cuda_emulated", "--optest-require=cuda"
    )
    result.assert_outcomes(passed=2)
    assert result.ret == 1
    assert "no check ran on cuda:" in result.stdout.str()
    assert "no check ran on cuda_emulated" not in result.stdout.str()


def test_the_manual_shows_the_real_report():
    assert (EXAMPLE / "report.txt").read_text() in (ROOT / "docs" / "emulator.md").read_text()
