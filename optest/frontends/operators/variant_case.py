"""A unittest case that stands for one test per variant, under pytest and under unittest."""

import functools
import os
import sys
import unittest
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from optest import ledger, rerun
from optest_kernels.core import registry
from optest_kernels.core.kernel import Variant

from .call import Skipped
from .pins import Pins, flagged_library, pins_of, variants_of

SEPARATOR = "__"  # plain names: pytest's --lf loses items whose names have brackets
_HOOKS = ("init_kernel_type", "init_data_type", "init_dtype")


class VariantCase(unittest.TestCase):
    """An instance named `test_x__VARIANT` runs `test_x` on that variant; `test_x` runs them all."""

    op_type: Any = None
    inputs: Any = None
    attrs: Any = None
    outputs: Any = None
    dtype: Any = None
    library: Any = None
    place: Any = None
    use_cudnn: bool | None = None
    use_mkldnn: bool | None = None
    use_onednn: bool | None = None
    rng: np.random.Generator

    _variant: Variant | None = None
    _refusal: str | None = None  # why a check that was called may not have reached a kernel

    def __init__(self, methodName: str = "runTest") -> None:
        if SEPARATOR in methodName and not hasattr(type(self), methodName):
            self._bind(methodName)
        super().__init__(methodName)

    def init_kernel_type(self) -> None:
        """Hook: pin `self.library`, `self.place` or a use_* flag."""

    def init_dtype(self) -> None:
        """Hook: pin `self.dtype`."""

    def init_data_type(self) -> None:
        """The same hook as `init_dtype`."""

    def run(self, result: Any = None) -> Any:
        if self._variant is not None:
            with nullcontext() if rerun.current() else rerun.running(self._under_unittest()):
                return super().run(result)
        if result is None or isinstance(result, unittest.TestResult):
            return self._run_each_variant(result or self.defaultTestResult())
        return self._run_as_one_test(result)  # pytest, without the plugin

    def _declared(self) -> "VariantCase":
        """What the test says, in optest's own terms; Paddle's tests need translating."""
        return self

    def _bind(self, name: str) -> None:
        pins = pins_of(type(self))
        for variant in variants_of(pins) if pins else ():
            method = name.removesuffix(SEPARATOR + variant.name)
            if method != name and hasattr(type(self), method):
                self._variant, self._method = variant, method
                # On the instance, so that super() and class decorators see the class unchanged.
                setattr(self, name, self._requiring_a_check(getattr(self, method)))
                vars(self)["setUp"] = functools.partial(self._set_up_variant, variant, self.setUp)
                return

    def _set_up_variant(self, variant: Variant, set_up: Callable[[], None]) -> None:
        pins = pins_of(type(self))
        assert pins is not None
        if reason := registry.why_unavailable(registry.op(pins.op_type), variant):
            raise Skipped(reason)
        self._offer(variant)
        self._prepare(rerun.seed())
        set_up()
        self._flags_at_set_up = flagged_library(self)

    def _offer(self, variant: Variant) -> None:
        """Fill in what the class has not pinned; a pin stays as the user spelt it."""
        for name, value in variant._asdict().items():
            if getattr(self, name) is None:
                setattr(self, name, value)

    def _prepare(self, seed: int) -> None:
        """Seed the generators and call the hooks; this comes before setUp."""
        self.addCleanup(np.random.set_state, np.random.get_state())  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002  ported tests draw from the global generator
        self.rng = np.random.default_rng(seed)
        self._call_hooks()

    def _call_hooks(self) -> None:
        # The most derived override comes last, so it wins whichever dtype hook it spells.
        def depth(hook: str) -> int:
            return next(i for i, base in enumerate(type(self).__mro__) if hook in vars(base))

        for hook in sorted(_HOOKS, key=depth, reverse=True):
            getattr(self, hook)()

    def _current_variant(self) -> Variant:
        """The variant in the item's name, once sure that the test has not asked for another."""
        self._refusal = "every check was refused before it reached a kernel"
        if self._variant is None:
            raise RuntimeError("checks need a variant: run this test with pytest or unittest")
        now, collected = Pins.of(self), pins_of(type(self))
        flagged = flagged_library(self)
        reflagged = flagged not in (
            getattr(self, "_flags_at_set_up", flagged),
            self._variant.library,
        )
        assert collected is not None
        if now.op_type != collected.op_type or not now.allow(self._variant) or reflagged:
            raise ValueError(
                f"this item is {collected.op_type} on {self._variant}, but the test has since"
                " changed op_type, dtype, library, place or a use_* flag; set them in a hook, as"
                " class attributes or in setUp"
            )
        return self._variant

    def _requiring_a_check(self, method: Callable[[], Any]) -> Callable[[], Any]:
        @functools.wraps(method)
        def test() -> Any:
            with ledger.recording() as records:
                returned = method()
            if not records:
                self._reached_no_kernel()
            return returned

        return test

    def _reached_no_kernel(self) -> None:
        if self._refusal:
            raise Skipped(self._refusal)
        raise AssertionError(
            "no kernel ran: this test made no check. Call self.check_output() or"
            " self.check_grad(...), or self.skipTest(reason)"
        )

    def _under_unittest(self) -> rerun.RunningTest:
        cls, seed = type(self), rerun.seed_from_environment()
        settings = [f"{rerun.VARIANT_VARIABLE}={self._variant}", f"{rerun.SEED_VARIABLE}={seed}"]
        test = f"{cls.__qualname__}.{self._method}"
        is_script = cls.__module__ == "__main__"
        target = (
            [sys.argv[0], test] if is_script else ["-m", "unittest", f"{cls.__module__}.{test}"]
        )
        command = [*settings, "python", *target]
        return rerun.RunningTest(f"{cls.__name__}::{self._testMethodName}", seed, command)

    def _run_each_variant(self, result: unittest.TestResult) -> Any:
        try:
            names = self._variant_test_names()
        except Exception as error:
            return self._report_instead(result, error)
        if not names:  # the class skips itself, and unittest says why
            super().run(result)
        for name in names:
            if not result.shouldStop:
                type(self)(name).run(result)
        return result

    def _variant_test_names(self) -> list[str]:
        pins = None if getattr(self, "__unittest_skip__", False) else pins_of(type(self))
        names = [variant.name for variant in variants_of(pins)] if pins else []
        if names and (only := os.environ.get(rerun.VARIANT_VARIABLE)):
            if only not in names:
                raise Skipped(f"{rerun.VARIANT_VARIABLE}={only} is not one of this test's variants")
            names = [only]
        return [self._testMethodName + SEPARATOR + name for name in names]

    def _run_as_one_test(self, result: Any) -> Any:
        each = self._run_each_variant(unittest.TestResult())
        problems = [f"{test.id()}\n{text}" for test, text in each.failures + each.errors]
        if not each.wasSuccessful():
            return self._report_instead(result, AssertionError("\n".join(problems)))
        if len(each.skipped) >= each.testsRun:
            return self._report_instead(result, Skipped(each.skipped[0][1]))
        return self._report_instead(result, None)

    def _report_instead(self, result: Any, error: Exception | None) -> Any:
        """Report this test as ending in `error`, or as passed, without running it."""
        result.startTest(self)
        if error is None:
            result.addSuccess(self)
        elif isinstance(error, unittest.SkipTest):
            result.addSkip(self, str(error))
        else:
            try:
                raise error
            except Exception:
                result.addError(self, (type(error), error, error.__traceback__))
        result.stopTest(self)
        return result
