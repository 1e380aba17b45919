"""What can be shown of the GPU run with no GPU: its records, and that its workloads are sound."""

import itertools
import json
import sys
import zipfile

import pytest
from support.emulated import needs_emulator

from benchmarks.gpu import __main__ as gpu_run


def test_without_a_gpu_nothing_runs_and_nothing_is_recorded(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="2"):
        gpu_run.main(["--out", str(tmp_path / "out")])
    assert "finds no GPU" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_each_step_is_recorded_with_card_and_commit_and_a_failure_fails_the_run(
    tmp_path, monkeypatch
):
    (tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(tmp_path / "wheels" / "carried-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("carried.py", "print('from the wheel')")
    steps = {"absent": [str(tmp_path / "no-such-tool")], "fine": [sys.executable, "-m", "carried"]}
    monkeypatch.setattr(gpu_run, "ROOT", tmp_path)
    monkeypatch.setattr(gpu_run, "steps", lambda *_: steps)
    monkeypatch.setattr(gpu_run, "_answer", lambda *_: "a card")

    assert gpu_run.main(["--out", str(tmp_path), "--commit", "abc123"]) == 1

    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["cards"], record["commit"]) == (["a card"], "abc123")
    assert [step["status"] for step in record["steps"].values()] == [127, 0]
    assert (tmp_path / "fine.log").read_text() == "from the wheel\n"


@needs_emulator
def test_the_workloads_pass_their_check_and_agree_with_torch(monkeypatch):
    pytest.importorskip("torch")
    from benchmarks.gpu import rows, workloads
    from optest.bench import measure

    monkeypatch.setattr(measure, "time_each", lambda calls, *_, **__: dict.fromkeys(calls, 1.0))
    small = list(workloads.bandwidth(batch=1, side=4))
    found = [
        *rows.operator_rows(small, "cuda_emulated", "plain"),
        *rows.operator_rows(itertools.islice(workloads.conv2d(batch=1), 1, 2), "cpu", "plain"),
    ]
    assert len(found) == sum(len(workload.dtypes) for _, workload in small) + 1
