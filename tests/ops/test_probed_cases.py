"""Probes run only on a few cases. A variant that refused those would never meet a probe."""

import types

import numpy as np
import pytest

import optest_kernels as ok
from optest_kernels.core import dispatch, registry
from optest_kernels.core.call import prepare
from optest_kernels.core.cases import Case

pytestmark = pytest.mark.usefixtures("untraced")

# The attributes that choose a layout, or between two computations.
MODES = ("data_format", "data_layout", "output_layout", "pooling_type", "is_test", "soft_label")


def mode_of(op, case):
    attrs = op.with_defaults(op.parse_attributes(case.attrs))
    return tuple(attrs[name] for name in MODES if name in attrs)


def accepts(op, case, variant, backward):
    inputs = case.make_inputs(np.random.default_rng(0), variant.dtype)
    inputs = [inputs.get(slot) for slot in op.inputs]
    y = prepare(op, inputs, case.attrs).plan.outputs[op.differentiable_outputs[0]]
    grad_out = np.ones(*y) if backward else dispatch.FORWARD
    try:
        dispatch.run(op, inputs, case.attrs, grad_out, place=variant.place, library=variant.library)
    except ok.UnsupportedError:
        return False
    return y.size > 0  # else no kernel was asked


def unprobed_modes(op, cases, variant, backward):
    """The modes in which the variant accepts some case, but no probed one."""
    suited = [
        case
        for case in cases
        if variant.dtype in (case.dtypes or [variant.dtype])
        and (case.grad or not backward)
        and not (case.large or case.huge)
    ]
    probed = {mode_of(op, c) for c in suited if c.probed and accepts(op, c, variant, backward)}
    others = [case for case in suited if mode_of(op, case) not in probed]
    return {mode_of(op, case) for case in others if accepts(op, case, variant, backward)}


@pytest.fixture
def refusing_gpu():
    """The place `cuda`, where our own code refuses what it does on a GPU, and nothing runs."""
    pytest.importorskip("cupy")
    from benchmarks.gpu.stubs import stubbed

    def launch(launch, arguments):
        pass

    launch.signature = types.SimpleNamespace(bind=lambda *_, **__: [])
    replacements = {
        "cupy.ndarray.get": lambda array: np.empty(array.shape, array.dtype),
        "optest_kernels.backends.cuda.place._function": lambda *_: launch,
    }
    with stubbed(replacements):
        yield


@pytest.mark.parametrize("place", ["cpu", "cuda"])  # the emulator borrows the kernels of `cuda`
def test_every_variant_accepts_a_probed_case_in_each_layout_and_mode(request, place):
    if place == "cuda":
        request.getfixturevalue("refusing_gpu")
    gaps = [
        (op.name, registry.direction(backward), variant.name, modes)
        for op in registry.ops()
        for backward in (False, True)
        for variant in registry.variants(op, backward=backward)
        if variant.place == place and (modes := unprobed_modes(op, op.cases, variant, backward))
    ]
    assert gaps == []


def test_a_probed_case_that_the_variant_refuses_is_a_gap(refusing_gpu):
    op, inputs = registry.op("conv2d"), {"Input": (1, 2, 5, 5), "Filter": (2, 2, 3, 3)}
    variant = next(v for v in registry.variants(op) if v.name == "cuda_cudnn_float32")
    if reason := registry.why_unavailable(op, variant):
        pytest.skip(reason)
    cases = [Case("even", inputs), Case("uneven", inputs, {"paddings": (0, 1, 0, 0)}, probed=True)]
    assert unprobed_modes(op, cases, variant, backward=False) == {("NCHW",)}
