"""No green report from a run that went wrong."""

import json
from pathlib import Path

import pytest

from optest.cli import main

GREEN = Path(__file__).with_name("report_v1.json").read_text()
HEADER = """
import os, signal
import numpy as np, optest, optest_kernels, pytest

def check(kernel):
    optest.check(kernel, np.negative, np.linspace(-1, 1, 5, dtype="float32"))

def test_right(): check(np.negative)
"""


@pytest.fixture
def shown(capsys):
    """The stored report, after making sure that both renderings of it have this text."""

    def shown(*texts):
        for style in [], ["--markdown"]:
            capsys.readouterr()
            assert main(["report", "r.json", *style]) == 0
            rendering = capsys.readouterr().out.replace("\\", "")
            assert [text for text in texts if text not in rendering] == [], rendering
        return json.loads(Path("r.json").read_text())

    return shown


def outcomes(report):
    return {item["id"].rpartition("::")[2]: item["outcome"] for item in report["items"]}


def test_a_kernel_that_raises_shows_as_fail(run, shown):
    result = run(
        HEADER + "def test_raises(): check(lambda x: x.reshape(7))", "--optest-report=r.json"
    )
    result.stdout.re_match_lines([r"\(functions\) +cpu +- +FAIL"])
    report = shown("FAIL", "test_raises", "cannot reshape")
    assert outcomes(report) == {"test_right": "passed", "test_raises": "failed"}
    assert "incomplete" not in report


def test_a_kernel_that_refuses_as_expected_is_no_failure(run):
    source = """
def refuse(x): raise optest_kernels.UnsupportedError("not this case")
def test_refused():
    with pytest.raises(optest_kernels.UnsupportedError): check(refuse)
"""
    result = run(HEADER + source)
    assert result.ret == 0
    result.stdout.re_match_lines([r"\(functions\) +cpu +- +pass"])


def test_a_kernel_that_kills_its_worker_shows_as_fail(pytester, importable, shown):
    pytest.importorskip("xdist")
    source = """
def test_kills(): check(lambda x: os.kill(os.getpid(), signal.SIGKILL))
def test_never_starts(): check(np.negative)
"""
    pytester.makepyfile(test_it=HEADER + source)
    options = ["-pxdist.plugin", "-n1", "--max-worker-restart=0", "--optest-report=r.json"]
    result = pytester.runpytest_subprocess("-poptest.plugin", *options)
    result.stdout.re_match_lines([r"\(functions\) +cpu +- +FAIL"])
    report = shown("FAIL", "worker died; --optest-isolate", "stopped after 2 of 3 tests")
    assert outcomes(report)["test_kills"] == "failed"


def test_a_process_that_dies_leaves_an_incomplete_report_with_the_test(pytester, importable, shown):
    Path("r.json").write_text(GREEN)
    pytester.makepyfile(test_it=HEADER + "def test_exits(): check(lambda x: os._exit(0))")
    assert pytester.runpytest_subprocess("-poptest.plugin", "--optest-report=r.json").ret == 0
    assert shown("incomplete", "FAIL", "test_exits: the process died")["incomplete"]


def test_a_conftest_that_fails_leaves_an_incomplete_report(run, pytester, shown):
    Path("r.json").write_text(GREEN)
    pytester.makeconftest("import absent_module")
    pytester.runpytest("-poptest.plugin", "--optest-report=r.json")
    assert set(outcomes(shown("incomplete")).values()) == {"failed"}


@pytest.mark.parametrize(
    ("body", "options", "cause", "outcome"),
    [
        ("raise KeyboardInterrupt", [], "KeyboardInterrupt", "skipped"),
        ("pytest.exit('enough', returncode=0)", [], "enough", "skipped"),
        ("assert False", ["-x"], "stopping after 1 failures", "failed"),
    ],
)
def test_a_run_that_stops_early_says_so(run, pytester, shown, body, options, cause, outcome):
    source = f"@optest.variants('toy')\ndef test_it(variant): {body}"
    pytester.makepyfile(test_it=HEADER + source)
    arguments = ["-poptest.plugin", "--optest-report=r.json", *options]
    result = pytester.runpytest_inprocess(*arguments, no_reraise_ctrlc=True)
    result.stdout.fnmatch_lines([f"This report is incomplete: *{cause}*"])
    report = shown("incomplete", "r.json: the run stopped after", cause)
    assert outcomes(report)["test_it[cpu_plain_float32]"] == outcome


def test_stopping_at_the_last_test_leaves_a_complete_report(run, shown):
    run(HEADER + "def test_wrong(): check(np.abs)", "-x", "--optest-report=r.json")
    assert "incomplete" not in shown("FAIL")


def test_a_kernel_that_refuses_all_but_one_answer_is_marked(run, shown):
    source = """
def stored(x):
    if x.tolist() != [-1, -0.5, 0, 0.5, 1]: raise optest_kernels.UnsupportedError("unknown")
    return -x
def test_stored(): check(stored)
"""
    run(HEADER + source, "--optest-report=r.json")
    report = shown("pass 0%*", "refused", "test_it.py::test_stored: ")
    assert "nan" in report["items"][1]["checks"][0]["refused"]


def test_collecting_leaves_the_last_report_alone(run):
    Path("r.json").write_text(GREEN)
    run(HEADER, "--collect-only", "--optest-report=r.json")
    assert Path("r.json").read_text() == GREEN


@pytest.mark.parametrize(
    ("field", "value", "cell", "note"),
    [
        ("refused", ["nan", "tails"], "pass 5%*", "refused"),
        ("left_out", ["nan", "tails"], "pass 5%*", "left out"),
        ("declared", ["layout=contiguous"], "pass 5%", "Declared contracts"),
        ("compared", False, "no value", "compared no value"),
    ],
)
def test_what_a_pass_did_not_cover_is_shown_everywhere(run, shown, field, value, cell, note):
    record = f"ledger.Record('cpu', share=0.05, {field}={value})"
    source = f"from optest import ledger\ndef test_it(): ledger.record({record})"
    result = run(source, "--optest-report=r.json")
    assert f"(functions)  cpu    -        {cell}" in result.outlines
    assert note in result.text
    report = shown(cell, note, ", ".join(value or ()))
    assert report["items"][0]["checks"][0][field] == value
