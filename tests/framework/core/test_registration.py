import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import toy

import optest
import optest_kernels as ok
from optest import ledger
from optest_kernels.core import registry

X = np.linspace(-1, 1, 9, dtype=np.float32)


@pytest.fixture(autouse=True)
def _toy(scratch_registry):
    toy.register()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"op": "toys"}, "Did you mean 'toy'"),
        ({"dtypes": ["float31"]}, "Did you mean 'float32'"),
        ({"dtypes": []}, "at least one"),
        ({"place": "gpu"}, "unknown place 'gpu'"),
        ({"library": "plain"}, "already has a forward kernel for cpu_plain_float32"),
        ({"library": "my-lib"}, "becomes a pytest marker"),
        ({"library": "skip"}, "means something else"),
        ({"library": "cuda"}, "means something else"),
        ({"slack": 2}, "needs reason"),
        ({"slack": 0, "reason": "why"}, "positive"),
        ({"skip_probes": ["stridd"], "reason": "why"}, "Did you mean 'strided'"),
        ({"nan": "ignore"}, "unknown nan policy"),
        ({"compute_dtype": "int8"}, "floating dtype"),
        ({"domain": (1, 0)}, "low <= high"),
        ({"domain": [None, None]}, "an entry for each of X"),
    ],
)
def test_a_bad_kernel_registration_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        good = {"op": "toy", "library": "mine", "dtypes": ["float32"]}
        optest.register_kernel(**good | arguments)(toy.forward)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "toy"}, "already registered"),
        ({"name": "my op"}, "identifier"),
        ({"inputs": "X"}, "list of slot names"),
        ({"outputs": []}, "one or more"),
        ({"wrt": ["x"]}, "Did you mean 'X'"),
        ({"attrs": {"out": 1}}, "cannot name an attribute"),
        ({"reference": 1}, "must be a function"),
    ],
)
def test_a_bad_operator_registration_names_the_cause(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        optest.register_op(**{"name": "new", "inputs": ["X"], "outputs": ["Out"]} | arguments)


def test_production_dispatch_reaches_a_registered_kernel():
    optest.register_kernel("relu", library="mine", dtypes=["float32"])(lambda x: x + 7)
    np.testing.assert_array_equal(ok.relu(X, library="mine"), X + 7)


def test_check_op_judges_output_and_gradient():
    assert "strided" in optest.check_op("toy", "cpu_plain_float32", {"X": X}).probes
    optest.register_kernel("toy", library="mine", dtypes=["float32"])(toy.forward)
    optest.register_grad("toy", library="mine", dtypes=["float32"])(lambda g, x, gain: g * gain)
    with pytest.raises(AssertionError, match="toy on cpu_mine_float32, with gain=2"):
        optest.check_op("toy", "cpu_mine_float32", {"X": X}, {"gain": 2})
    with pytest.raises(ValueError, match="Did you mean 'cpu_mine_float32'"):
        optest.check_op("toy", "cpu_mine_float33", {"X": X})


def test_wrt_leaves_an_input_without_a_gradient():
    optest.register_op(
        "masked", inputs=["M", "X"], outputs=["Out"], reference=np.multiply, wrt=["X"]
    )
    optest.register_kernel("masked", dtypes=["float32"])(np.multiply)
    optest.register_grad("masked", dtypes=["float32"])(lambda grad_out, mask, x: grad_out * mask)
    with ledger.recording() as records:
        optest.check_op("masked", "cpu_plain_float32", {"X": X, "M": X[::-1]})
    assert [record.backward for record in records] == [False, True]


def test_a_scope_forgets_what_was_registered_in_it_and_what_dispatch_chose():
    for offset in 1, 2:
        with registry.scope():
            register = optest.register_kernel("relu", library="mine", dtypes=["float32"])
            register(lambda x, offset=offset: x + offset)
            optest.known_difference("relu", library="mine", cases=["*"], reason="an offset")
            np.testing.assert_array_equal(ok.relu(X, library="mine"), X + offset)
    mine = optest.Variant("cpu", "mine", X.dtype)
    assert mine not in registry.variants(registry.op("relu"))
    assert registry.known_difference("relu", mine, "any", backward=False) is None


@pytest.mark.parametrize(
    "code",
    [
        """
        import optest.adapters.xpu, optest.emulator.place, optest.frontends.registration
        assert not registry._registered.ops and list(registry._registered.places) == ["cpu"]
        assert registry.place("cuda_emulated") is optest.emulator.place.EMULATED
        """,
        'assert registry.place("cuda_emulated").emulated and registry.place("xpu").index == 0',
        """
        sys.modules["optest"] = None
        metadata.entry_points = lambda group: []
        assert "no package has registered" in registry.place("xpu").missing()
        """,
        """
        with registry.scope():
            inside = registry.variants(registry.op("scale"))
        assert inside and registry.variants(registry.op("scale")) == inside
        """,
    ],
    ids=["imports register nothing", "places need no import", "without optest", "first use"],
)
def test_in_a_new_process(importable, code):
    imports = "import sys; from importlib import metadata; from optest_kernels.core import registry"
    subprocess.run([sys.executable, "-c", f"{imports}\n{textwrap.dedent(code)}"], check=True)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package with an optest.kernels entry point."""

    def install(name, source):
        info = tmp_path / f"{name}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[optest.kernels]\n{name} = {name}:register\n")
        (tmp_path / f"{name}.py").write_text(f"import optest\ndef register():\n    {source}")
        monkeypatch.syspath_prepend(tmp_path)
        registry._registered.loaded.remove(registry.ENTRY_POINT_GROUP)

    return install


def test_a_package_registers_through_the_entry_point(install):
    install("good_kernels", "optest.register_kernel('relu', library='far', dtypes='float32')(abs)")
    assert ok.relu(X, library="far")[0] == 1


def test_a_broken_entry_point_is_named(install):
    install("bad_kernels", "1 / 0")
    with pytest.raises(ImportError, match=r"bad_kernels = bad_kernels:register failed: ZeroDiv"):
        registry.ops()
