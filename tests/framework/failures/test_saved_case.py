"""The file of a failing case: what survives it, and what a bad one is told."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from optest.explain import saved_case
from optest.explain.saved_case import SavedCase, load, to_bytes
from optest_kernels.core.dtypes import ALL_DTYPES, BFLOAT16

GRID = np.arange(24).reshape(4, 6)
VERSION_1 = Path(__file__).with_name("version-1.npz")


@pytest.fixture
def reread(tmp_path):
    def write_and_load(content):
        (path := tmp_path / "case.npz").write_bytes(content)
        return load(path)

    return write_and_load


def case_of(*inputs, **fields):
    return SavedCase(inputs, seed=7, backward=False, summary="wrong", **fields)


def with_member(name, content):
    copy = io.BytesIO()
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED) as new:
        for member in old.namelist():
            new.writestr(member, content if member == name else old.read(member))
    return copy.getvalue()


def with_header(**changes):
    with zipfile.ZipFile(VERSION_1) as archive:
        header = json.loads(archive.read("case.json"))
    return with_member("case.json", json.dumps(header | changes))


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_values_and_strides_survive(reread, dtype):
    x = GRID.astype(dtype)
    views = (x, x.T, x[::-1, 1::2], np.broadcast_to(x[0], (3, 6)), x[0, 1, ...])
    for view, loaded in zip(views, reread(to_bytes(case_of(*views))).inputs, strict=True):
        assert (loaded.dtype, loaded.shape, loaded.strides) == (dtype, view.shape, view.strides)
        assert loaded.tobytes() == view.tobytes()


def test_everything_else_survives(reread):
    attrs = {
        "window": (3, [1, 2.5]),
        "limits": [-np.inf, np.nan, -0.0],
        "dtypes": (BFLOAT16, np.float16),
        "table": {1: None, "tuple": "naïve \n 'text'"},
        "weights": (np.arange(3.0), np.float32(0.1), np.float64(2)),
    }
    keywords = {"skip_probes": frozenset({"strided"}), "domain": [(0, np.inf), None]}
    case = case_of(None, np.ones((0, 2)), op="f", variant="v", attrs=attrs, keywords=keywords)
    assert repr(reread(to_bytes(case))) == repr(case)


def test_the_first_version_stays_readable():
    case = load(VERSION_1)
    (x,) = case.inputs
    assert (case.op, case.variant, case.seed) == ("relu", "cpu_plain_bfloat16", 7)
    assert (x.dtype, x.strides) == (BFLOAT16, (2, 12))
    assert x.tolist() == (GRID.T - 12).tolist()


def test_numpy_reads_the_arrays():
    assert np.array_equal(np.load(io.BytesIO(to_bytes(case_of(GRID))))["arr_0"], GRID)


def test_a_changed_byte_is_refused_or_changes_nothing(reread):
    content, whole = VERSION_1.read_bytes(), repr(load(VERSION_1))
    for at in range(len(content)):
        try:
            case = reread(content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :])
        except ValueError as error:
            assert "case.npz" in str(error)
        else:
            assert repr(case) == whole


def pickled():
    np.save(content := io.BytesIO(), np.array([print]), allow_pickle=True)
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "damaged"),
        (lambda: VERSION_1.read_bytes()[:-30], "damaged"),
        (lambda: with_member("case.json", "[" * 100_000), "damaged"),
        (lambda: with_member("arr_0.npy", pickled()), "damaged.*pickle"),
        (lambda: with_header(format="other"), "not a saved case"),
        (lambda: with_header(version=3), "newer optest.*version 3.*Upgrade"),
        (lambda: with_header(arrays=[{"dtype": "int8", "strides": [1, 1]}]), "not int8"),
        (lambda: with_header(arrays=[{"dtype": "bfloat16", "strides": [2, 2**40]}]), "too large"),
        (lambda: with_member("case.json", " " * 2**23), "too large: its header"),
        (
            lambda: with_header(case={"inputs": 1, "seed": 1, "backward": True, "summary": ""}),
            "damaged.*inputs cannot be 1",
        ),
    ],
)
def test_a_bad_file_is_told_why(reread, content, message):
    with pytest.raises(ValueError, match=message):
        reread(content())


def test_a_case_past_the_limit_is_not_written():
    with pytest.raises(ValueError, match="too large"):
        to_bytes(case_of(np.broadcast_to(0.0, saved_case.LARGEST_CASE)))
