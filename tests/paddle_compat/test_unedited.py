"""Files laid out and spelt as Paddle's are, run with --optest-paddle and no edit."""

import sys

import numpy as np
import pytest

import optest
import optest.plugin.items
from optest.paddle_compat import core, modules

RELU = """
    import unittest

    import numpy as np
    from op import Operator
    from op_test import OpTest, _set_use_system_allocator, copy_bits_from_float_to_uint16
    from utils import static_guard

    import paddle
    import paddle.distributed as dist
    import paddle.fluid.core as core
    import paddle.nn.functional as F
    from paddle.base.framework import _current_expected_place
    from paddle.fluid.tests.unittests.op_test import pir_executor_guard

    paddle.enable_static()
    _set_use_system_allocator(True)
    assert copy_bits_from_float_to_uint16(1.0) == 0x3F80
    assert not core.supports_int8() and not paddle.is_compiled_with_xpu()
    assert isinstance(_current_expected_place(), (core.CPUPlace, core.CUDAPlace))


    class TestMixin:
        op = "relu"

        def setUp(self):
            self.op_type, self.python_api, self._cpu_only = self.op, F.relu, True
            self.placements = {"X": [dist.Shard(0)]}
            self.inputs = {"X": np.float32([-1, 2])}
            self.outputs = {"Out": np.float32([0, 2])}

        def test_output(self):
            with static_guard(), pir_executor_guard():
                self.check_output(check_pir=True)


    class TestRelu(TestMixin, OpTest):
        pass


    class TestTanh(TestRelu):
        op = "tanh"


    class TestNoOperator(OpTest):
        def test_nothing(self):
            pass


    class Net(paddle.nn.Layer):
        pass


    class TestApi(unittest.TestCase):
        def test_layer(self):
            Net()

        def test_scope(self):
            core.Scope().var("X")

        def test_operator(self):
            Operator("relu")

        def test_swallowed_skip(self):
            self.assertRaises(Exception, F.relu, None)

        def test_failing(self):
            self.assertEqual(1, 2)


    def test_helper(case):
        pass
"""

SIBLING = """
    import numpy as np
    import test_relu_op


    class TestWrong(test_relu_op.TestRelu):
        def setUp(self):
            super().setUp()
            self.outputs = {"Out": np.float32([-1, 2])}
"""

BEHIND_CUDA = """
    import unittest

    import numpy as np
    from op_test import OpTest

    import paddle
    from paddle.base import core


    @unittest.skipIf(
        not core.is_compiled_with_cuda()
        or core.cudnn_version() < 8100
        or paddle.device.cuda.get_device_capability()[0] < 8,
        "needs CUDA",
    )
    class TestHalf(OpTest):
        def setUp(self):
            self.op_type, self.attrs = "relu", {"use_cudnn": True}
            self.inputs = {"X": np.float16([-1, 2])}

        def test_output(self):
            if core.is_float16_supported(core.CUDAPlace(0)):
                self.check_output_with_place(core.CUDAPlace(0))
"""


@pytest.fixture(scope="module")
def _cpu():
    """pytester forgets the modules first imported under it, and Numba's cannot load twice."""
    optest.check_op("relu", "cpu_plain_float32", {"X": np.float32([-1, 2])})


@pytest.fixture(scope="module")
def _emulator():
    """Likewise; it skips where there is no emulator."""
    optest.check_op("relu", "cuda_emulated_plain_float16", {"X": np.float16([-1, 2])})


@pytest.fixture
def run(_cpu, pytester):
    def run(*arguments):
        """The outcome of each item, with the reason or the message."""
        recorder = pytester.inline_run("-poptest.plugin", *arguments)
        assert not recorder.getfailedcollections()
        reports = recorder.getreports("pytest_runtest_logreport")
        return {
            report.nodeid.partition("::")[2]: f"{report.outcome}: {report.longreprtext}"
            for report in reports
            if report.when == "call" or not report.passed
        }

    return run


def test_every_item_passes_fails_or_skips_with_its_reason(pytester, run):
    files = {"legacy_test/__init__": "", "legacy_test/test_relu_op": RELU}
    pytester.makepyfile(**files, **{"mkldnn/test_relu_mkldnn_op": SIBLING})
    outcomes = run("--optest-paddle")
    expected = {
        "TestRelu::test_output__cpu_plain_float32": ("passed", ""),
        "TestTanh::test_output": ("skipped", "no operator 'tanh'"),
        "TestNoOperator::test_nothing": ("skipped", "names no operator"),
        "TestApi::test_layer": ("skipped", "paddle.nn.Layer is Paddle's own API"),
        "TestApi::test_scope": ("skipped", "Scope.var is Paddle's own API"),
        "TestApi::test_operator": ("skipped", "op.Operator is Paddle's own API"),
        "TestApi::test_swallowed_skip": ("skipped", "no kernel ran"),
        "TestApi::test_failing": ("failed", "1 != 2"),
        "test_helper": ("skipped", "a helper and no test"),
        "TestWrong::test_output__cpu_plain_float32": ("failed", "not with self.outputs"),
    }
    assert outcomes.keys() == expected.keys()
    for name, (outcome, words) in expected.items():
        assert outcomes[name].startswith(outcome) and words in outcomes[name], name


def test_other_files_in_the_run_are_left_alone(pytester, run):
    pytester.makepyfile("def test_plain(): pass\ndef test_typo(tmp_pth): pass")
    outcomes = run("--optest-paddle")
    assert outcomes["test_plain"].startswith("passed")
    assert outcomes["test_typo"].startswith("failed")


def test_the_names_are_provided_only_during_such_a_run():
    before = sys.modules.get("paddle")
    with modules.provided():
        import op_test
        import paddle

        assert paddle.CPUPlace is core.CPUPlace
    assert sys.modules.get("paddle") is before
    with pytest.raises(ModuleNotFoundError):
        import op_test  # noqa: F401


def test_a_mixin_is_left_out_where_imports_were_edited(pytester, run):
    pytester.makepyfile("""
        import numpy as np
        from optest.paddle_compat import OpTest

        class TestMixin:
            def test_output(self):
                self.check_output()

        class TestRelu(TestMixin, OpTest):
            def setUp(self):
                self.op_type, self._cpu_only, self.inputs = "relu", True, {"X": np.float32([1, -1])}

        class TestOfPytest:
            def test_plain(self):
                pass
    """)
    assert set(run()) == {"TestRelu::test_output__cpu_plain_float32", "TestOfPytest::test_plain"}


def test_an_unknown_operator_is_still_an_error_for_optests_own_class(pytester):
    pytester.makepyfile("""
        import optest

        class TestTanh(optest.OpTest):
            op_type = "tanh"

            def test_output(self):
                self.check_output()
    """)
    (report,) = pytester.inline_run("-poptest.plugin").getfailedcollections()
    assert "unknown operator 'tanh'" in report.longreprtext


@pytest.mark.skipif(core.is_compiled_with_cuda(), reason="there is a GPU")
def test_classes_behind_cuda_run_in_the_emulator_only_on_request(_emulator, pytester, run):
    pytester.makepyfile(BEHIND_CUDA)
    emulated = run("--optest-paddle", "--optest-paddle-emulate")
    assert emulated == {"TestHalf::test_output__cuda_emulated_plain_float16": "passed: "}
    assert "needs CUDA" in run("--optest-paddle")["TestHalf::test_output"]
