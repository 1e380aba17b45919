import json
from pathlib import Path

import pytest
from support import toy

import optest
from optest.cli import main
from optest.report import storage

SOURCE = """
class TestIt(Base):
    def test_output(self): self.check_output()
class TestGpu(TestIt):
    library = "cudnn"
"""
VERSION_1 = Path(__file__).with_name("report_v1.json")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--optest-require=cuda"], "no check ran on cuda: toy has no forward kernel"),
        (["--optest-require=cpu,cudnn"], "no check ran on cudnn"),
        (["--optest-require=onednn", "-m", "plain"], "no test of it was selected"),
        (["--optest-require=xpu", "-m", "xpu"], "no test of it was selected"),
        (["--optest-require=cudda"], "Did you mean 'cuda'"),
    ],
)
def test_a_requirement_that_did_not_run_exits_1(run, options, message):
    result = run(SOURCE, *options)
    assert result.ret == 1
    assert message in result.text


def test_a_requirement_that_ran_passes(run):
    assert run(SOURCE, "--optest-require=cpu", "--optest-require=onednn").ret == 0


def test_a_passing_test_that_checks_nothing_meets_no_requirement(run):
    result = run("@optest.variants('toy')\ndef test_it(variant): pass", "--optest-require=cpu")
    assert result.ret == 1
    result.stdout.re_match_lines([r"toy +cpu +plain +no check +no check"])


@pytest.mark.parametrize(
    "test",
    [
        "def test_it(): optest.check(abs, abs, numpy.zeros(0))",
        "@pytest.mark.xfail\ndef test_it(): optest.check(abs, lambda x: 1 / 0, numpy.ones(3))",
    ],
    ids=["no value", "a broken reference"],
)
def test_a_check_that_compared_nothing_meets_no_requirement(run, test):
    result = run(f"import numpy, pytest\n{test}", "--optest-require=cpu")
    assert result.ret == 1
    assert "no check ran on cpu" in result.text


def test_the_report_holds_outcome_reason_share_and_loosened_contract(run, pytester):
    loose = {"slack": 2, "reason": "table lookup"}
    optest.register_kernel("toy", library="loose", dtypes=["float32"], **loose)(toy.forward)
    run(SOURCE, "--optest-report=new/report.json")
    report = json.loads((pytester.path / "new/report.json").read_text())
    items = {item["variant"]: item for item in report["items"]}
    assert report["version"] == 1
    assert items["cpu_loose_float32"]["loosened"] == ["slack=2 (table lookup)"]
    (check,) = items["cpu_plain_float32"]["checks"]
    assert items["cpu_plain_float32"]["share"] == check["share"] > 0
    assert items["cuda_cudnn_float32"]["outcome"] == "skipped"
    assert "no forward kernel" in items["cuda_cudnn_float32"]["reason"]


def test_a_file_that_cannot_be_collected_is_in_the_report(run, pytester, capsys):
    pytester.makepyfile(test_broken="import absent_module")
    run(SOURCE, "--optest-report=report.json", "--continue-on-collection-errors")
    capsys.readouterr()
    main(["report", "report.json"])
    assert "test_broken.py: could not be collected: ModuleNotFoundError" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes.md", "# Notes"),
        ("data.json", '{"runs": [{"format": "optest-report"}]}'),
        (".", None),
    ],
)
def test_a_report_replaces_nothing_but_a_report(run, pytester, name, content):
    if content:
        Path(name).write_text(content)
    result = pytester.runpytest("-poptest.plugin", f"--optest-report={name}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "name a" in result.stderr.str()
    assert content is None or Path(name).read_text() == content


@pytest.mark.parametrize("content", ["", VERSION_1.read_text()], ids=["empty", "report"])
def test_a_report_replaces_an_older_one_or_an_empty_file(run, content):
    Path("r.json").write_text(content)
    assert run(SOURCE, "-k", "TestGpu", "--optest-report=r.json").ret == 0
    assert {item.outcome for item in storage.read(Path("r.json")).items} == {"skipped"}


def test_merging_shows_what_no_job_ran_and_a_failure_wins(run, capsys):
    run(SOURCE, "-m", "float16", "--optest-report=a.json")
    run(SOURCE, "-m", "plain and float32", "--optest-report=b.json")
    run(
        "@optest.variants('toy')\ndef test_it(variant): assert 0",
        "-mfloat16",
        "--optest-report=c.json",
    )
    capsys.readouterr()
    assert main(["report", "--markdown", "a.json", "b.json", "c.json"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "| toy | cpu | onednn | not run | - |" in lines
    assert "- toy: cpu_onednn_float32" in lines
    assert any(line.startswith("| toy | cpu | plain | pass") and "FAIL" in line for line in lines)


@pytest.mark.parametrize("style", [[], ["--markdown"]])
def test_users_text_stays_text(tmp_path, capsys, style):
    report = json.loads(VERSION_1.read_text())
    report["items"][0] |= {"outcome": "failed", "id": "<b>|[red]x[/red]", "reason": "\x1b[2J *a*"}
    (tmp_path / "r.json").write_text(json.dumps(report))
    main(["report", str(tmp_path / "r.json"), *style])
    markdown = r"&lt;b&gt;\|\[red\]x\[/red\]: \\x1b\[2J \*a\*"
    assert (markdown if style else r"<b>|[red]x[/red]: \x1b[2J *a*") in capsys.readouterr().out


def test_a_version_1_report_opens_whole(tmp_path):
    storage.write(storage.read(VERSION_1), tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(VERSION_1.read_text())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "r.json").write_text(VERSION_1.read_text(), encoding, newline="\r\n")
    assert storage.read(tmp_path / "r.json") == storage.read(VERSION_1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "is damaged, or is not JSON"),
        (lambda text: "[" * 100_000, "is damaged, or is not JSON"),
        (lambda text: "[]", "not an optest report"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "upgrade optest"),
        (lambda text: text.replace('"items"', '"other"'), "'items' is missing"),
        (lambda text: text.replace(': "passed"', ': "fine"'), "the outcome 'fine'"),
        (lambda text: text + " " * 200_000, "too large"),
    ],
)
def test_a_bad_report_gets_a_clear_error(tmp_path, capsys, monkeypatch, damage, message):
    monkeypatch.setattr(storage, "LARGEST_FILE", 200_000)
    (tmp_path / "r.json").write_text(damage(VERSION_1.read_text()))
    assert main(["report", str(tmp_path / "r.json")]) == 2
    assert message in capsys.readouterr().err
