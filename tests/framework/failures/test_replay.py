"""From a failure to its printed command, and back to the same failure."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.cases import failure_of

import optest
from optest import cli
from optest.explain import saved_case
from optest.loading import load_source

pytestmark = pytest.mark.usefixtures("scratch_registry")

X = np.random.default_rng(0).standard_normal((6, 43)).astype("bfloat16")
MODULE = """
import numpy as np
import optest

BROKEN = True

def reference(x, *, gain=2.0):
    return gain * x

def forward(x, *, gain=2.0):
    y = (gain * x.astype("float32")).astype(x.dtype)
    y[:, 16:] *= not BROKEN
    return y

def backward(grad_out, x, *, gain=2.0):
    return forward(grad_out, gain=gain)

optest.register_op("gain", inputs=["X"], outputs=["Out"], attrs={"gain": 2.0}, reference=reference)
optest.register_kernel("gain", library="mine", dtypes=["bfloat16"])(forward)
optest.register_grad("gain", library="mine", dtypes=["bfloat16"])(backward)
"""


@pytest.fixture
def module(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (path := tmp_path / "my kernels.py").write_text(MODULE)
    return load_source(str(path))


def command_in(text):
    return shlex.split(re.search(r"Replay: optest (.*)", text)[1])


def check_gain():
    optest.check_op("gain", "cpu_mine_bfloat16", {"X": X}, {"gain": 3.0}, seed=5)


def test_an_operators_case_is_shrunk_and_fails_in_a_new_process(module):
    text = failure_of(check_gain)
    assert "Shrunk to X (1, 17)" in text
    case = saved_case.load(Path(command_in(text)[1]))
    assert (case.inputs[0].shape, case.attrs, case.seed) == ((1, 17), {"gain": 3.0}, 5)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "optest", *command_in(text)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 1, done.stderr
    assert f"FAILED: {case.summary}" in done.stdout


class GradientOfGain(optest.OpTest):
    __test__ = False

    def setUp(self):
        self.op_type, self.inputs = "gain", {"X": X}

    def test_hand_set(self):
        self.check_grad(["X"], "Out", max_relative_error=0.05, user_defined_grad_outputs=[X])


@pytest.mark.parametrize(
    "failure",
    [
        lambda module: failure_of(check_gain),
        lambda module: failure_of(optest.check_op, "gain", "cpu_mine_bfloat16", {"X": X[:, :8]}),
        lambda module: failure_of(
            optest.check, module.forward, module.reference, X, domain=(-9, 9)
        ),
        lambda module: failure_of(optest.check_grad, module.backward, module.reference, X, wrt=[0]),
        lambda module: GradientOfGain("test_hand_set").run().failures[0][1],
    ],
    ids=["check_op", "shapes", "check", "check_grad", "OpTest"],
)
def test_a_replay_fails_until_the_kernel_is_mended(module, folder, failure):
    command = command_in(failure(module))
    assert cli.main(command) == 1
    assert len(list(folder.glob("*.npz"))) == 1
    module.BROKEN = False
    assert cli.main(command) == 0


def test_a_case_of_a_lambda_asks_for_its_functions(folder, capsys):
    text = failure_of(optest.check, lambda x: -x, np.abs, X, slack=2, reason="a test")
    (path,) = folder.glob("*.npz")
    assert f"Saved: {path}" in text
    assert saved_case.load(path).keywords["slack"] == 2
    for options, message in [
        ([], "name it with --kernel"),
        (["--kernel", "abs", "--reference", "numpy:abs"], "must be FILE:NAME"),
        (["--kernel", "numpy:nothing", "--reference", "numpy:abs"], "no function 'nothing'"),
    ]:
        assert cli.main(["replay", str(path), *options]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"op": "absent"}, "unknown operator 'absent'.*--load"),
        ({"inputs": (X, X)}, "2 input.s. for X"),
        ({"keywords": {"colour": 1}}, "cannot be replayed.*colour"),
    ],
)
def test_a_case_that_no_longer_suits_is_refused(module, tmp_path, capsys, fields, message):
    usual = {"inputs": (X,), "op": "gain", "variant": "cpu_mine_bfloat16"}
    case = saved_case.SavedCase(seed=0, backward=False, summary="wrong", **usual | fields)
    (path := tmp_path / "case.npz").write_bytes(saved_case.to_bytes(case))
    assert cli.main(["replay", str(path)]) == 2
    assert re.search(message, capsys.readouterr().err)


def test_a_missing_file_is_named(tmp_path, capsys):
    assert cli.main(["replay", str(tmp_path / "absent.npz")]) == 2
    assert "absent.npz" in capsys.readouterr().err


def test_a_folder_that_cannot_be_made_does_not_hide_the_failure(module, folder):
    folder.write_text("mine")
    assert "The case was not saved" in failure_of(check_gain)
    assert folder.read_text() == "mine"


def test_an_attribute_that_is_not_data_is_never_pickled(module, folder):
    class Gain(complex):
        def __mul__(self, x):
            return 2 * x

    text = failure_of(optest.check_op, "gain", "cpu_mine_bfloat16", {"X": X}, {"gain": Gain()})
    assert re.search("not saved: .* is not plain data", text)


def test_saving_can_be_turned_off(module, monkeypatch):
    monkeypatch.setenv("OPTEST_FAILURES", "")
    assert not re.search("Shrunk|Replay|Saved", failure_of(check_gain))


TREES = """
import optest
import LIBRARY as xp

BROKEN = True

def reference(xs, scale, *, shift):
    assert type(xs[0]).__module__.startswith("LIBRARY"[:3])
    return xs[0] * scale + xs[1][0] + shift

def kernel(xs, scale, *, shift):
    return reference([xs[0] * (1 + BROKEN), xs[1]], scale, shift=shift)
"""


@pytest.mark.parametrize(
    ("library", "backward"), [("torch", False), ("torch", True), ("jax.numpy", False)]
)
def test_any_call_is_shrunk_saved_and_replayed_in_its_library(
    tmp_path, folder, monkeypatch, library, backward
):
    xp = pytest.importorskip(library)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (path := tmp_path / "trees.py").write_text(TREES.replace("LIBRARY", library))
    module, x = load_source(str(path)), xp.asarray(X.astype("float32"))
    check, kernel = (
        (optest.check_grad, optest.autograd(module.kernel))
        if backward
        else (optest.check, module.kernel)
    )
    inputs = [x, optest.Fixed(x[0])], 2.0
    text = failure_of(check, kernel, module.reference, *inputs, kwargs={"shift": 1}, vary=True)
    assert "Shrunk to input 0[0] (1, 1), input 0[1] (43,)" in text
    assert cli.main(command_in(text)) == 1
    module.BROKEN = False
    assert cli.main(command_in(text)) == 0


def test_a_module_is_replayed_with_the_parameters_that_it_had(tmp_path, folder, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(sys, "path", list(sys.path))
    (path := tmp_path / "layers.py").write_text(
        "import torch\n"
        "class Unbiased(torch.nn.Linear):\n"
        "    def forward(self, x): return x @ self.weight.T\n"
        "kernel, reference = Unbiased(3, 2), torch.nn.Linear(3, 2)\n"
    )
    module = load_source(str(path))
    failure_of(optest.check, module.kernel, module.reference, torch.ones(4, 3))
    (saved,) = folder.glob("*.npz")
    assert list(saved_case.load(saved).attrs["module state"]) == ["module.weight", "module.bias"]
    for kernel, status in ("kernel", 1), ("reference", 0):
        functions = ["--kernel", f"{path}:{kernel}", "--reference", f"{path}:reference"]
        assert cli.main(["replay", str(saved), *functions]) == status


@pytest.mark.parametrize("error", [KeyError, ValueError, TypeError, SystemExit, OSError])
def test_a_replay_fails_whatever_the_kernel_raises(module, capsys, error):
    command = command_in(failure_of(optest.check, module.forward, module.reference, X))

    def raising(x):
        raise error(0)

    module.forward = raising
    assert cli.main(command) == 1
    assert f"FAILED: the kernel raised {error.__name__}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "damage",
    [
        {"inputs": ()},
        {"keywords": {"slack": "much"}},
        {"keywords": {"wrt": [{}]}, "backward": True},
        {"settings": {"depth": 7}},
        {"settings": {"colour": 7}},
        {"libraries": ["os system"]},
        {"libraries": ["torch nowhere"]},
        {"libraries": [3]},
        {"attrs": {"colour": 1}},
    ],
    ids=str,
)
def test_a_case_that_makes_no_sense_gives_a_message(module, tmp_path, capsys, damage):
    case = saved_case.SavedCase(**{"inputs": (X,), "seed": 0, "backward": False} | damage)
    (path := tmp_path / "case.npz").write_bytes(saved_case.to_bytes(case))
    functions = [f"--{role}={module.__file__}:reference" for role in ("kernel", "reference")]
    assert cli.main(["replay", str(path), *functions]) == 2
    assert "case.npz" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["function", "operator", "resized-gradient"])
def test_a_case_of_version_1_is_replayed(module, name):
    """The release that wrote version 1 saved these, from the kernels of this module."""
    functions = [f"--kernel={module.__file__}:forward", f"--reference={module.__file__}:reference"]
    path = Path(__file__).with_name(f"version-1-{name}.npz")
    command = ["replay", str(path), *functions * (name == "function")]
    assert cli.main(command) == 1
    module.BROKEN = False
    assert cli.main(command) == 0


NARROW = """
BROKEN = True

def reference(x):
    return 2 * x

def in_training(x):
    return (2 + (BROKEN and x.requires_grad)) * x

def in_blocks(x):
    y = (2 * x).astype(x.dtype)
    y[:, x.shape[1] // 16 * 16 :] = 0
    y[y != y] = 0 if BROKEN else float("nan")
    return y
"""


@pytest.mark.parametrize("kernel", ["in_training", "in_blocks"])
def test_a_replay_keeps_requires_grad_and_tries_no_undeclared_shape(kernel, module, tmp_path):
    (path := tmp_path / "narrow.py").write_text(NARROW)
    module, x, keywords = load_source(str(path)), X[:, :32].astype("float32"), {}
    if kernel == "in_training":
        x = pytest.importorskip("torch").tensor(x, requires_grad=True)
    else:
        keywords = {"shapes": "m k", "sizes": {"k": range(16, 257, 16)}}
    text = failure_of(optest.check, getattr(module, kernel), module.reference, x, **keywords)
    assert cli.main(command_in(text)) == 1
    module.BROKEN = False
    assert cli.main(command_in(text)) == 0
