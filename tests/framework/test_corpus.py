"""The checker catches the corpus's faults, but for those listed, and passes every twin."""

import pytest

from benchmarks.checker.corpus import KINDS, PAIRS
from benchmarks.checker.judges import by_optest

pytestmark = pytest.mark.usefixtures("untraced")

# Faults that escape, and why. Each is expected to, so one that is caught fails until it is removed.
REASONS = {
    "a kernel may flush subnormals that lie beside ordinary values": [
        "subnormal_halves_flushed",
        "loss_unscaling_flushes_float16_subnormals",
    ],
    "the error is below what the given inputs are allowed": ["grad_out_over_count_underflows"],
    "the default contract allows a few roundings to the storage dtype": [
        "mean_stored_in_16_bits",
        "diffusion_timestep_phase_held_in_float16",
        "geglu_grad_differentiates_the_tanh_approximation",
        "tanh_gelu_grad_differentiates_the_erf_form",
        "smoothed_cross_entropy_grad_omits_the_uniform_term",
    ],
    "the error is that of a few roundings of the inputs": [
        "sine_reduces_its_angle_in_single",
        "codebook_distance_grad_expands_the_difference",
        "fake_quantizer_sends_ties_away_from_zero",
    ],
    "the error is within that of a long float32 sum": ["running_variance_omits_bessels_correction"],
    "NaN may spread, as it does in an FFT convolution": ["filter_padded_with_zero_taps"],
    "it needs other shapes, or indices beyond the given ones": [
        "frame_energy_sums_a_workspace_that_only_grows",
        "item_embedding_offset_wraps_in_int16",
    ],
    "it needs a run of -inf in the given inputs": [
        "online_softmax_after_a_masked_prefix",
        "streaming_logsumexp_trips_on_a_masked_first_block",
    ],
    "it needs two huge inputs at once, whose product overflows right kernels too": [
        "cosine_takes_one_root_of_both_squared_norms",
    ],
}
ESCAPES = {name: reason for reason, names in REASONS.items() for name in names}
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


def test_each_pair_is_filed_under_its_kind_with_a_name_of_its_own():
    assert [pair.name for pair in PAIRS if not pair.body.__module__.endswith(f".{pair.kind}")] == []
    assert len({pair.name for pair in PAIRS}) == len(PAIRS)
