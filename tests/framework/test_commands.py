"""`optest verify`, `list` and `bench`; `report` is tested with the plugin."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import optest
from optest.cli import main
from optest_kernels.core import registry
from optest_kernels.core.cases import Case, Workload

MY_KERNELS = """
import numpy as np, optest

for library, function in [
    ("right", lambda x: np.maximum(x, 0)),
    ("drops_nan", lambda x: np.fmax(x, 0)),
    ("declared", lambda x: np.fmax(x, 0)),
    ("known", lambda x: np.fmax(x, 0)),
    ("mended", lambda x: np.maximum(x, 0)),
]:
    nan = "unspecified" if library == "declared" else "propagate"
    optest.register_kernel("relu", library=library, dtypes=["float32"], nan=nan)(function)
optest.register_kernel("relu", library="positive", dtypes=["float32"], domain=(0, np.inf))(np.copy)
for library in "known", "mended":
    optest.known_difference("relu", library=library, cases=["nan*"], reason="by design")

optest.register_op("cube", inputs=["X"], outputs=["Out"], reference=lambda x: x**3)
optest.register_kernel("cube", dtypes=["float64"])(lambda x: x * x * x)
optest.register_op("log", inputs=["X"], outputs=["Out"], reference=np.log)
optest.register_kernel("log", dtypes=["float64"])(np.zeros_like)
"""


@pytest.fixture
def optest_command(pytester, importable):
    pytester.makepyfile(**{"my kernels": MY_KERNELS})
    pytester.makeconftest("raise RuntimeError('verify must not read this')")
    return lambda *arguments: pytester.run(sys.executable, "-m", "optest", *arguments)


def test_a_registered_kernel_gets_the_whole_suite_and_a_failure_reruns(optest_command):
    chosen = "cpu and not cuda and not (relu and (plain or (cpu_known and not nan)))"
    result = optest_command("verify", "relu", "cube", "--load", "my kernels.py", "-k", chosen)
    assert result.ret == 1
    verdicts = dict(
        re.findall(r"^(?:relu|cube) +cpu +(\w+) [ -]*(?:pass, )?(\S+)", result.stdout.str(), re.M)
    )
    assert verdicts == {
        **dict.fromkeys(["plain", "right", "declared", "positive"], "pass"),
        **dict.fromkeys(["drops_nan", "mended"], "FAIL"),
        "known": "known",
    }
    result.stdout.fnmatch_lines(["*known difference: by design", "*cpu/declared: nan=unspecified"])
    command = re.search(r"optest verify .*drops_nan.*", result.stdout.str()).group()
    optest_command(*shlex.split(command)[1:]).assert_outcomes(failed=1)


def test_verify_fails_for_an_operator_that_it_could_not_check(optest_command):
    result = optest_command("verify", "log", "--load", "my kernels.py")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*refuses normal inputs*", "optest verify: no check ran on log"])


@pytest.fixture
def verify(pytester, scratch_registry, monkeypatch, capsys):
    """Runs `optest verify twice`, which has a kernel here and one on a place that is missing."""

    class Absent(optest.Place):
        name = "absent"

        def missing(self):
            return "install the driver"

    optest.register_place(Absent())
    optest.register_op("twice", inputs=["X"], outputs=["Out"], reference=lambda x: 2 * x)
    for place in "cpu", "absent":
        optest.register_kernel("twice", place=place, dtypes=["float32"])(lambda x: x + x)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return lambda *options: (main(["verify", "twice", *options]), capsys.readouterr().out)


def test_verify_gives_a_missing_place_one_line_but_the_report_keeps_its_skips(verify):
    status, text = verify("--optest-report=r.json")
    assert status == 0
    assert [line for line in text.splitlines() if "absent" in line] == [
        "  absent: install the driver"
    ]
    assert re.search(r"^1 passed in", text, re.M)
    assert not re.search(r"^[.s]|\x1b", text, re.M)
    assert '"reason": "install the driver"' in Path("r.json").read_text()


@pytest.mark.parametrize(
    ("option", "status"), [("-v", 0), ("-mfloat32", 0), ("--optest-require=absent", 1)]
)
def test_verify_keeps_the_skips_on_request(verify, option, status):
    found, text = verify(option)
    assert found == status
    assert re.search(r"twice +absent +plain +skip", text)


def test_verify_shows_a_progress_bar_on_a_terminal(verify, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert re.search(r"━.*100%.*twice.*= optest =", verify()[1], re.S)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify", "-x", "pool"], "Did you mean 'pool2d'"),
        (["list", "pool"], "Did you mean 'pool2d'"),
        (["bench", "relu", "-k", "nothing"], "no benchmark"),
        (["verify", "--load", "absent.py"], "no Python file 'absent.py'"),
        (["list", "--load", "broken.py"], "broken.py, line 2: ZeroDivisionError"),
        (["report", "absent.json"], "absent.json"),
    ],
)
def test_bad_arguments_exit_2_with_the_cause(pytester, capsys, arguments, message):
    pytester.makepyfile(broken="x = 0\n1 / x")
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_list_says_what_is_missing_and_why(capsys, scratch_registry):
    class Absent(optest.Place):
        name = "absent"

        def missing(self):
            return "install the [absent] driver"

    optest.register_place(Absent())
    optest.register_kernel("relu", place="absent", dtypes=["float16"])(abs)
    assert main(["list"]) == 0
    text = capsys.readouterr().out
    assert re.search(r"relu +cpu +plain +float64 float32 float16 bfloat16 +yes +yes", text)
    assert re.search(r"relu +absent +plain +float16 +no +no", text)
    assert "absent: missing: install the [absent] driver" in text


@pytest.fixture
def small_relu_benchmark(monkeypatch, scratch_registry):
    def absent(x):
        raise ImportError

    forward = {"numpy": lambda x: lambda: np.maximum(x, 0), "other": lambda x: x.copy, "no": absent}
    case = Case("small", {"X": (64, 64)})
    workloads = (
        Workload(case, forward, group="sizes"),
        Workload(case, {"numpy": lambda g, x: lambda: g * (x > 0)}, backward=True, reuse_out=True),
    )
    monkeypatch.setitem(vars(registry.op("relu")), "workloads", workloads)


def test_bench_times_only_what_is_right(small_relu_benchmark, capsys):
    optest.register_kernel("relu", library="wrong", dtypes=["float32"])(abs)
    assert main(["bench", "relu", "-k", "plain", "--markdown"]) == 0
    text = capsys.readouterr().out
    assert re.search(r"\| relu_grad small \| cpu_plain_float32 \| [\d.]+ .s \| numpy", text)
    assert "relu sizes, geometric mean of 1" in text
    assert "other gives a different result" in text
    assert main(["bench", "relu", "-k", "wrong"]) == 1
    assert "is wrong, so it is not timed" in capsys.readouterr().err
