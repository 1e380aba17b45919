"""The plugin's work on tests of ours: an item per variant, its markers, and its device."""

import dataclasses
import functools
import traceback
import unittest
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytest

from optest import rerun, threads
from optest.frontends.operators import pins
from optest.frontends.operators.variant_case import SEPARATOR
from optest.ledger import Record
from optest_kernels.core import registry
from optest_kernels.core.kernel import Variant

from .collector import COLLECTED_OPS

_PLACE_IS_MISSING = pytest.StashKey[bool]()


def expand(collector: Any, report: pytest.CollectReport) -> pytest.CollectReport:
    """Replace each test of an OpTest class with one per variant; a bad class is an error."""
    cls = collector.obj
    try:
        pinned = pins.pins_of(cls)
        variants = pins.variants_of(pinned) if pinned else []
    except Exception as error:
        if isinstance(error, unittest.SkipTest) or getattr(cls, "__unittest_skip__", False):
            return report
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == str(collector.path)]
        text = (
            f"{''.join(traceback.format_list(own))}{cls.__name__}: {type(error).__name__}: {error}"
        )
        return pytest.CollectReport(collector.nodeid, "failed", text, [])
    if pinned is None:
        return report
    op = registry.op(pinned.op_type)
    extra = {variant: pins.dtype_markers(cls, op, variant) for variant in variants}
    methods, report.result = report.result, []
    for method in methods:
        for variant in variants:
            item = type(method).from_parent(collector, name=method.name + SEPARATOR + variant.name)
            item.add_marker(pytest.mark.optest(op.name, variant, *extra[variant]))
            report.result.append(item)
    return report


def mark(item: pytest.Item) -> None:
    op, variant, extra = _subject(item)
    for name in dict.fromkeys([variant.place, variant.library, variant.dtype.name, *extra]):
        _declare_marker(item.config, name)
        item.add_marker(name)
    item.user_properties += [("operator", op), ("variant", variant.name)]
    item.config.stash.setdefault(COLLECTED_OPS, set()).add(op)


def set_up(item: pytest.Item) -> None:
    op, variant, _ = _subject(item)
    if reason := registry.why_unavailable(registry.op(op), variant):
        item.stash[_PLACE_IS_MISSING] = reason == registry.place(variant.place).missing()
        pytest.skip(reason)
    if worker := getattr(item.config, "workerinput", None):
        _share_cores(worker["workercount"])
        _take_device(variant.place, int(worker["workerid"].removeprefix("gw")))
    np.random.seed(rerun.seed())  # noqa: NPY002


def describe(item: pytest.Item, records: Sequence[Record]) -> dict[str, Any]:
    """The item's variant and checks, as plain data."""
    facts: dict[str, Any] = {"checks": [dataclasses.asdict(record) for record in records]}
    if item.get_closest_marker("optest"):
        op, (place, library, dtype), _ = _subject(item)
        facts["cell"] = [op, place, library, dtype.name]
        facts["place_is_missing"] = item.stash.get(_PLACE_IS_MISSING, False)
    return facts


def _subject(item: pytest.Item) -> tuple[str, Variant, list[str]]:
    marker = item.get_closest_marker("optest")
    assert marker is not None
    op, variant, *extra = marker.args
    return op, variant, extra


@functools.cache
def _declare_marker(config: pytest.Config, name: str) -> None:
    if not any(line.partition(":")[0] == name for line in config.getini("markers")):
        config.addinivalue_line("markers", f"{name}: optest variants of {name}")


@functools.cache
def _share_cores(workers: int) -> None:
    """Give each parallel worker its share: oversubscribed OpenMP calls take milliseconds."""
    threads.limit_threads(threads.thread_count(workers))


@functools.cache
def _take_device(place: str, worker: int) -> None:
    where = registry.place(place)
    where.use_device(worker % where.device_count())
