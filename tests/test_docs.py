"""Runs the Python examples of each page, and checks that its links lead somewhere."""

import re
from pathlib import Path

import pytest

import optest
from optest.model.result import Result

pytestmark = pytest.mark.usefixtures("untraced")

ROOT = Path(__file__).parents[1]
PAGES = {
    str(page.relative_to(ROOT)): page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def examples(name):
    return re.findall(r"^```python\n(.*?)^```", PAGES[name].read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("name", [name for name in PAGES if examples(name)])
def test_examples_run(name, pytester, importable):
    pytester.makepyfile(test_page="\n".join(examples(name)))
    result = pytester.runpytest_subprocess("-poptest.plugin", "-m", "not cuda_emulated")
    assert result.ret in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    prose = re.sub(r"```.*?```|`.*?`", "", PAGES[name].read_text("utf-8"), flags=re.S)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (PAGES[name].parent / link).exists()] == []


def test_the_reference_page_lists_every_public_name_and_result_field():
    listed = set(re.findall(r"`(\w+)", PAGES["docs/api.md"].read_text("utf-8")))
    assert {*optest.__all__, *Result.__annotations__} <= listed
