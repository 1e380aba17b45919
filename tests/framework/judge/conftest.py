import pytest
from support import kernelbench

import optest
from optest.emulator.place import EMULATED


@pytest.fixture(autouse=True)
def emulator():
    pytest.importorskip("torch")
    if reason := EMULATED.missing():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def solution(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    return lambda body, prelude="": kernelbench.solution(body, folder, prelude)


@pytest.fixture
def files(tmp_path):
    def write(solution, problem=kernelbench.PROBLEM):
        paths = tmp_path / "problem.py", tmp_path / "solution.py"
        for path, text in zip(paths, (problem, solution), strict=True):
            path.write_text(text)
        return list(map(str, paths))

    return write


@pytest.fixture
def judge(files):
    patient = {"timeout": 1200, "budget": 1200}  # a slow machine must not change a verdict
    return lambda *texts, **options: optest.judge(*files(*texts), **patient | options)
