"""The checker catches the corpus's faults, but for those listed, and passes every twin."""

import pytest

from benchmarks.checker.corpus import KINDS, PAIRS
from benchmarks.checker.judges import by_optest

# Faults that escape, and why. Each is expected to, so one that is caught fails until it is removed.
ESCAPES = {
    "subnormal_halves_flushed": "the error is below what the given inputs are allowed",
    "elu_subtracts_one_from_exp": "the error is below what the given inputs are allowed",
    "grad_out_over_count_underflows": "the error is below what the given inputs are allowed",
    "mean_stored_in_16_bits": "the default contract allows a few roundings to the storage dtype",
    "sine_reduces_its_angle_in_single": "the error is that of one rounding of the input",
    "box_filter_from_a_running_sum": "NaN may spread, as it does in an FFT convolution",
    "filter_padded_with_zero_taps": "NaN may spread, as it does in an FFT convolution",
    "masking_multiplies_instead_of_selecting": "NaN may spread, as it does in an FFT convolution",
    "online_softmax_after_a_masked_prefix": "it needs a run of -inf in the given inputs",
    "divisor_squared_in_16_bits": "no probe shows it",
    "norm_gradient_at_zero_is_nan": "no probe shows it",
}
each_pair = pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)


@each_pair
def test_the_fault_is_caught(pair, request):
    if pair.name in ESCAPES:
        request.applymarker(pytest.mark.xfail(reason=ESCAPES[pair.name], strict=True))
    assert by_optest(pair.trial(bug=True), seed=0) is not None


@each_pair
def test_the_twin_passes(pair):
    assert by_optest(pair.trial(bug=False), seed=0) is None


def test_every_kind_is_covered():
    assert {pair.kind for pair in PAIRS} == set(KINDS)
