"""Entering and leaving emulated_cuda(), by hand and through pytest's option."""

import pytest

import optest
from optest import cli
from optest.loading import load_source

torch = pytest.importorskip("torch")


def test_all_is_undone_on_leaving():
    before = dict(vars(torch.cuda))
    with pytest.raises(KeyError), optest.emulated_cuda():
        with optest.emulated_cuda():
            x = torch.ones(1, device="cuda")
        assert x.is_cuda
        raise KeyError
    assert not x.is_cuda
    assert [name for name, value in before.items() if getattr(torch.cuda, name) is not value] == []
    assert not torch.overrides.has_torch_function((x,))


def test_a_saved_failure_is_replayed_on_the_emulated_device(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPTEST_FAILURES", str(tmp_path))
    (tmp_path / "halves.py").write_text(
        "def kernel(x): return x / (3 if x.is_cuda else 2)\ndef reference(x): return x / 2\n"
    )
    halves = load_source("halves.py")
    with pytest.raises(AssertionError), optest.emulated_cuda():
        optest.check(halves.kernel, halves.reference, torch.ones(4, device="cuda"))
    (saved,) = tmp_path.rglob("*.npz")
    functions = ["--kernel=halves.py:kernel", "--reference=halves.py:reference"]
    assert cli.main(["replay", str(saved), *functions]) == 1
    assert "FAILED" in capsys.readouterr().out


def test_the_option_covers_what_a_test_file_does_on_import(pytester, importable):
    pytester.makepyfile("""
        import optest, pytest, torch

        X = torch.linspace(-1, 1, 8, device="cuda")

        @pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
        def test_negation():
            optest.check(torch.neg, torch.neg, X)
    """)
    result = pytester.runpytest_subprocess(
        "-poptest.plugin", "--optest-emulate", "--optest-require=cuda"
    )
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*cuda_emulated*pass*", "*no check ran on cuda:*"])
