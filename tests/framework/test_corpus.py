"""The checker catches every fault in the corpus, and passes every twin."""

import pytest

from benchmarks.checker.corpus import KINDS, PAIRS
from benchmarks.checker.judges import by_optest

each_pair = pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)


@each_pair
def test_the_fault_is_caught(pair):
    assert by_optest(pair.trial(bug=True), seed=0) is not None


@each_pair
def test_the_twin_passes(pair):
    assert by_optest(pair.trial(bug=False), seed=0) is None


def test_every_kind_is_covered():
    assert {pair.kind for pair in PAIRS} == set(KINDS)
