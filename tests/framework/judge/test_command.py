"""`optest judge`, on two files and on two folders."""

import json
import shlex
from pathlib import Path

import pytest
from support.kernelbench import PROBLEM

from optest.cli import main

INHERITS = "class ModelNew(Model): pass"


def test_misuse(files, tmp_path, capsys):
    problem, solution = files(INHERITS)
    (foreign := tmp_path / "mine.json").write_text("[1]")
    for arguments, message in [
        ([solution, problem], "the problem comes first"),
        ([problem, problem], "defines no ModelNew"),
        ([problem, "absent.py"], "there is no file"),
        ([problem, str(tmp_path)], "two files or two folders"),
        ([problem, solution, "--timeout=0"], "timeout must be positive"),
        ([problem, solution, f"--json={foreign}"], "is not a version 1 file"),
    ]:
        assert main(["judge", *arguments]) == 2
        assert message in capsys.readouterr().err
    assert foreign.read_text() == "[1]"


def test_a_solutions_text_stays_text(files, tmp_path, capfd):
    text = f"{INHERITS}\nprint('right')\nraise ValueError('\\x1b[2J[bold]\\nright')"
    assert main(["judge", *files(text), "--seed=3", f"--json={tmp_path / 'out.json'}"]) == 1
    shown = capfd.readouterr().out
    assert "\\x1b[2J[bold]" in shown
    assert not any(line.startswith("right") for line in shown.splitlines())
    (saved,) = json.loads((tmp_path / "out.json").read_text())["judgements"]
    assert main(shlex.split(saved["replay"])[1:]) == 1
    assert capfd.readouterr().out == shown


def test_strict_fails_a_fragile_solution(files, monkeypatch):
    fragile = {"verdict": "fragile", "solution": "", "place": "cuda", "sizes": {}}
    fragile |= {"reasons": [], "notes": []}
    monkeypatch.setattr("optest.commands.judge.judge", lambda *_, **__: fragile)
    assert [main(["judge", *files(INHERITS), *x]) for x in ([], ["--strict"])] == [0, 1]


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, text in {
        "problems/level1/7_Scaled.py": PROBLEM,
        "run/level_1_problem_7_sample_0_kernel.py": INHERITS,
        "run/level_1_problem_7_sample_1_kernel.py": "",
    }.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
    return ["judge", "problems", "run", "--json=out.json"]


def first_kinds():
    saved = json.loads(Path("out.json").read_text())["judgements"]
    return [each["reasons"][0]["kind"] for each in sorted(saved, key=lambda x: x["solution"])]


def test_folders_are_judged_once(folders, importable, capsys):
    assert main(folders) == 1
    assert first_kinds() == ["no_kernel", "build"]
    assert "wrong 2" in " ".join(capsys.readouterr().out.split())
    assert main(folders) == 1
    assert "0 to judge; 2 already" in capsys.readouterr().out


def test_a_dask_cluster_judges_what_has_changed(folders, capsys):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        command = [*folders, f"--scheduler={cluster.scheduler_address}"]
        assert main(command) == 1
        Path("run/level_1_problem_7_sample_1_kernel.py").write_text("import no_such_package")
        assert main(command) == 1
    assert "1 to judge; 1 already" in capsys.readouterr().out
    assert first_kinds() == ["no_kernel", "unsupported"]
