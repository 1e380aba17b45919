import shlex
import textwrap

import numpy as np
import pytest
from support import toy

import optest


@pytest.fixture
def run_body(run):
    """Runs one test method in float32, where x and y are its input and right output."""

    def run_body(body, *options, library="plain"):
        source = f"""
class TestIt(Base):
    dtype, library = np.float32, {library!r}
    def test_it(self):
        x = self.inputs["X"]
        y, slope = 3 * np.tanh(x), 3 / np.cosh(x) ** 2
{textwrap.indent(body, " " * 8)}
"""
        return run(source, *options)

    return run_body


@pytest.mark.parametrize(
    "body",
    [
        "self.outputs = {'Out': y}; self.check_output()",
        "self.outputs = {'Out': y.astype('float16')}; self.check_output()",
        "for place in 'cuda', 'cpu', 'xpu': self.check_output_with_place(place)",
        "self.check_grad({'X'}, ['Out'])",
        "self.check_grad_with_place('cpu', ['X'], 'Out')",
        "self.check_grad(['X'], 'Out', user_defined_grads=[slope / x.size])",
        "self.check_grad('X', 'Out', user_defined_grads=[slope * y], user_defined_grad_outputs=y)",
        "self.check_output_customized(lambda outs: np.testing.assert_allclose(outs[0], y, 1e-5))",
    ],
)
def test_right_expectations_pass(run_body, body):
    run_body(body).assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "no kernel ran"),
        ("self.outputs = {'Out': y * 1.01}; self.check_output()", "Out"),
        ("self.outputs = {'Out': y[None]}; self.check_output()", "(1, 3, 5)"),
        ("self.outputs = {'Ou': y}; self.check_output()", "Did you mean 'Out'"),
        ("self.inputs = {'x': x}; self.check_output()", "Did you mean 'X'"),
        ("self.inputs = {}; self.check_output()", "lack X"),
        ("self.attrs = {'gian': 1}; self.check_output()", "Did you mean 'gain'"),
        ("self.check_output(no_check_set=['Out'])", "no output to check"),
        ("self.check_output(atol=-1)", "atol must be"),
        ("self.check_grad([], 'Out')", "one or more"),
        ("self.check_grad(['X'], 'Out', no_grad_set={'X'})", "in both"),
        ("self.check_grad(['X'], 'Out', user_defined_grads=[0 * x])", "gradient of X"),
        ("self.check_grad(['X'], 'Out', user_defined_grad_outputs=[x[0]])", "has shape (5,)"),
        ("self.check_output_customized(lambda outs: False)", "returned False"),
        ("self.inputs['X'] = x.astype('float16'); self.check_output()", "but X is float16"),
        ("self.library = 'onednn'; self.check_output()", "has since changed"),
        ("self.attrs['use_mkldnn'] = True; self.check_output()", "has since changed"),
    ],
)
def test_wrong_tests_fail_with_the_cause(run_body, body, message):
    result = run_body(body, "--tb=line")
    result.assert_outcomes(failed=1)
    assert message in result.text


@pytest.mark.parametrize(
    "body",
    [
        "self.check_output_with_place('cuda')",
        "self.attrs = {'typo': 1}\nwith pytest.raises(ValueError): self.check_output()",
        "optest.skip_check_grad_ci(reason='why')(type(self)); self.check_grad(['X'], 'Out')",
    ],
)
def test_a_check_that_reaches_no_kernel_skips(run_body, body):
    run_body(body).assert_outcomes(skipped=1)


def test_the_reference_judges_even_when_the_given_outputs_agree(run_body):
    optest.register_kernel("toy", library="off", dtypes=["float32"])(lambda x, gain: 2 * np.tanh(x))
    body = "self.outputs = {'Out': 2 * np.tanh(x)}; self.check_output()"
    run_body(body, library="off").assert_outcomes(failed=1)


def test_a_zero_gradient_fails_and_the_printed_command_reruns_it(run_body, pytester):
    optest.register_kernel("toy", library="zero", dtypes=["float32"])(toy.forward)
    optest.register_grad("toy", library="zero", dtypes=["float32"])(lambda g, x, gain: 0 * g)
    result = run_body("self.check_grad(['X'], 'Out')", "--optest-seed=7", library="zero")
    result.assert_outcomes(failed=1)
    command = "pytest test_it.py::TestIt::test_it__cpu_zero_float32 --optest-seed=7"
    assert command in result.text
    pytester.runpytest("-poptest.plugin", *shlex.split(command)[1:]).assert_outcomes(failed=1)


def test_a_variant_without_a_backward_kernel_skips_the_gradient(run_body):
    optest.register_kernel("toy", library="forward", dtypes=["float32"])(toy.forward)
    result = run_body("self.check_grad(['X'], 'Out')", library="forward")
    result.assert_outcomes(skipped=1)
    assert "no backward kernel" in result.text


def test_a_hand_set_tolerance_replaces_the_bound_and_is_listed(run_body):
    register = optest.register_kernel("toy", library="rough", dtypes=["float32"])
    register(lambda x, gain: toy.forward(x, gain=gain) * np.float32(1.001))
    run_body("self.check_output()", library="rough").assert_outcomes(failed=1)
    result = run_body("self.check_output(rtol=0.01)", library="rough")
    result.assert_outcomes(passed=1)
    assert "hand-set rtol=0.01" in result.text


def test_without_a_reference_the_given_outputs_are_the_oracle(run):
    optest.register_op("twice", inputs=["X"], outputs=["Out"])

    @optest.register_kernel("twice", dtypes=["float32"])
    def twice(x, out):
        out[...] = 2 * x

    result = run("""
        class TestIt(OpTest):
            def setUp(self): self.op_type, self.inputs = "twice", {"X": np.ones(3, "float32")}
            def test_right(self): self.outputs = {"Out": [2.0] * 3}; self.check_output()
            def test_wrong(self): self.outputs = {"Out": [3.0] * 3}; self.check_output()
            def test_no_oracle(self): self.check_output()
    """)
    result.assert_outcomes(passed=1, failed=2)
    assert "twice has no reference" in result.text


def test_one_output_of_several_can_be_differentiated_or_left_out(run):
    optest.register_op("pair", inputs=["X"], outputs=["A", "B"], reference=lambda x: (2 * x, 3 * x))
    optest.register_kernel("pair", dtypes=["float32"])(lambda x: (2 * x, 4 * x))
    optest.register_grad("pair", dtypes=["float32"])(lambda g, x: 2 * g[0] + 4 * g[1])
    result = run("""
        class TestIt(Base):
            def setUp(self): super().setUp(); self.op_type, self.attrs = "pair", {}
            def test_right_output(self): self.check_output(no_check_set=["B"])
            def test_right_grad(self): self.check_grad(["X"], "A")
            def test_wrong_output(self): self.check_output()
            def test_wrong_grad(self): self.check_grad(["X"], ["A", "B"])
    """)
    for name, outcome in result.by_name.items():
        assert outcome == ("passed" if "right" in name else "failed")
    result.assert_outcomes(passed=2, failed=2)
