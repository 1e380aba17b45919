"""The plugin's work for Paddle's test files: its two options, and what in them is no test."""

import contextlib
import sys
import unittest
from collections.abc import Generator
from typing import Any

import pytest

from optest import ledger


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("optest").addoption
    add(
        "--optest-paddle",
        action="store_true",
        help="provide op_test, paddle and their companions, so that Paddle's files run unedited",
    )
    add(
        "--optest-paddle-emulate",
        action="store_true",
        help="run what Paddle's files keep for a GPU in the emulator, reported as cuda_emulated",
    )


def pytest_configure(config: pytest.Config) -> None:
    settings = contextlib.ExitStack()
    config.add_cleanup(settings.close)
    if config.option.optest_paddle:
        from optest.paddle_compat import modules

        settings.enter_context(modules.provided())
    if config.option.optest_paddle_emulate:
        from optest.paddle_compat import core

        settings.enter_context(core.emulating_cuda())


def pytest_collectstart(collector: pytest.Collector) -> None:
    if collector.config.option.optest_paddle and isinstance(collector, pytest.Module):
        from optest.paddle_compat import modules

        modules.reach_siblings_of(collector.path)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str, obj: Any) -> list[Any] | None:
    """Leave out a mixin that is named like a test class, as unittest does."""
    is_suspect = isinstance(obj, type) and name.startswith("Test") and not _is_test_case(obj)
    if is_suspect and isinstance(collector, pytest.Module) and _is_paddles(collector.obj):
        members = vars(collector.obj).values()
        if any(_is_test_case(member) and issubclass(member, obj) for member in members):
            return []
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    try:
        return (yield)
    except pytest.FixtureLookupError:
        if _is_unedited(item):
            pytest.skip("it takes arguments that are no fixtures, so it is a helper and no test")
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A test of Paddle's API may end without an error here, which is no pass.

    It returns early for lack of a GPU, or its `assertRaises(Exception)` swallows the skip.
    """
    if not _is_unedited(item):
        return (yield)
    with ledger.recording() as records:
        yield
    if not records:
        pytest.skip("no kernel ran: the test returned without making a check")


def _is_unedited(item: pytest.Item) -> bool:
    return item.config.option.optest_paddle and _is_paddles(getattr(item, "module", None))


def _is_paddles(module: object) -> bool:
    """Whether the file imports `paddle`, or has an OpTest of optest.paddle_compat."""
    case = sys.modules.get("optest.paddle_compat.case")
    if case is None:
        return False
    members = getattr(module, "__dict__", {})
    has_op_test = (_is_test_case(x) and issubclass(x, case.OpTest) for x in members.values())
    return "paddle" in members or any(has_op_test)


def _is_test_case(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, unittest.TestCase)
