"""The pytest plugin. It imports only pytest until a test of ours is collected."""

import argparse
import contextlib
import functools
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from optest import ledger, rerun

from .faults import GpuFaults

pytest_plugins = ["optest.plugin.paddle_files"]

_MARKERS = {
    "place": "cpu cuda cuda_emulated xpu",
    "library": "plain onednn cudnn cublas",
    "dtype": "float64 float32 float16 bfloat16 bool"
    " int8 int16 int32 int64 uint8 uint16 uint32 uint64 int4 uint4"
    " float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"
    " float6_e2m3fn float6_e3m2fn float4_e2m1fn",
}
COLLECTOR = "optest-collector"
_RECORDS = pytest.StashKey[list[ledger.Record]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("optest").addoption
    add(
        "--optest-require",
        action="append",
        default=[],
        metavar="NAME",
        help="exit 1 unless checks really ran on this place or library; may be repeated",
    )
    add("--optest-report", type=Path, metavar="FILE", help="write the JSON report")
    add("--optest-seed", type=int, default=0, metavar="N", help="reseed every test (default: 0)")
    add("--optest-huge", action="store_true", help="also run the cases past 2**31 elements")
    add("--optest-isolate", action="store_true", help="run every kernel in a child process")
    add("--optest-vary", action="store_true", help="also try other shapes, scalars and indices")
    add("--optest-emulate", action="store_true", help="give torch and Triton an emulated GPU")
    # `optest verify` passes these, so that parallel workers get them too.
    add("--optest-verify", action="store_true", help=argparse.SUPPRESS)
    add("--optest-op", action="append", default=[], help=argparse.SUPPRESS)
    add("--optest-load", action="append", default=[], help=argparse.SUPPRESS)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py that fails or crashes must not leave the last run's report standing."""
    options = early_config.known_args_namespace
    if options.optest_report:
        from .report_file import ReportFile

        ReportFile.claim(early_config, options)
    if options.optest_emulate:  # here, since a conftest.py may ask for a GPU as it is imported
        _emulate_cuda(early_config)


def _emulate_cuda(config: pytest.Config) -> None:
    from optest.emulator.host.block import emulated_cuda
    from optest_kernels.core.errors import UnsupportedError

    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    try:
        stack.enter_context(emulated_cuda())
    except (ImportError, UnsupportedError) as error:
        raise pytest.UsageError(f"--optest-emulate: {error}") from None


def pytest_configure(config: pytest.Config) -> None:
    for kind, names in _MARKERS.items():
        for name in names.split():
            config.addinivalue_line("markers", f"{name}: optest variants of the {kind} {name}")
    config.addinivalue_line("markers", "optest: a test of one variant; optest adds this itself")
    from .collector import Collector

    config.pluginmanager.register(Collector(config), COLLECTOR)
    config.pluginmanager.register(GpuFaults(), "optest-gpu-faults")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    cases = sys.modules.get("optest.frontends.operators.variant_case")
    is_ours = (
        cases
        and isinstance(collector, pytest.Class)
        and issubclass(collector.obj, cases.VariantCase)
    )
    if is_ours and report.passed and report.result:
        from . import items

        return items.expand(collector, report)
    return report


def pytest_itemcollected(item: pytest.Item) -> None:
    if item.get_closest_marker("optest"):
        from . import items

        items.mark(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    name = item.nodeid.partition("::")[2]
    option = item.config.option
    test = rerun.RunningTest(
        name, option.optest_seed, _rerun_command(item), option.optest_isolate, option.optest_vary
    )
    collector: Any = item.config.pluginmanager.get_plugin(COLLECTOR)
    watch = functools.partial(collector.watch, item.nodeid)
    with ledger.recording(alone=True, watch=watch) as item.stash[_RECORDS], rerun.running(test):
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("optest"):
        from . import items

        items.set_up(item)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    """Put what ran on the report, which is what reaches the controller under pytest-xdist."""
    report = yield
    records = item.stash.get(_RECORDS, [])
    if records or item.get_closest_marker("optest"):
        from . import items

        report.optest = items.describe(item, records)
        records.clear()
    return report


def _rerun_command(item: pytest.Item) -> list[str]:
    option = item.config.option
    names = ("huge", "isolate", "vary", "emulate", "paddle", "paddle-emulate")
    switches = [name for name in names if item.config.getoption(f"--optest-{name}")]
    flags = [f"--optest-seed={option.optest_seed}", *(f"--optest-{name}" for name in switches)]
    if option.optest_verify and (mark := item.get_closest_marker("optest")):
        loads = [part for source in option.optest_load for part in ("--load", source)]
        return ["optest", "verify", mark.args[0], *loads, "-k", item.name, *flags]
    start = item.config.invocation_params.dir
    path = item.path.relative_to(start) if item.path.is_relative_to(start) else item.path
    return ["pytest", f"{path}::{item.nodeid.partition('::')[2]}", *flags]
