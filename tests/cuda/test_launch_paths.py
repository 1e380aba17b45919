"""The paths that only large or well-aligned arrays take: packs, many blocks, split sums.

The shipped cases that would reach them are too large to emulate. Here the grid is cut to a few
blocks, so that arrays of some thousand elements go round every grid-stride loop.
"""

import numpy as np
import pytest

from optest.frontends.operators import checking
from optest.frontends.operators.call import OperatorCall
from optest_kernels.backends.cuda import geometry
from optest_kernels.core import registry
from optest_kernels.core.cases import Case, normal, uniform
from optest_kernels.core.dtypes import FLOAT32, INT64, accumulator

_LAST = {"data_format": "NHWC"}
_WINDOW = {"ksize": 3, "strides": 2, "paddings": 1}
_NORMALIZED = {"mean": (120, 110, 100), "std": (3, 4, 5), "shift": 2, "crop": (20, 32)}
_PER_IMAGE = {"crop_pos_x": (0, 0.3, 1), "crop_pos_y": (0, 0.5, 1), "mirror": (1, 0, 1)}
_PHOTOS = {"X": uniform((3, 24, 35, 3), 0, 256, np.dtype(np.uint8))}
_FOURTH = {"pad_output": True, "fill_values": (1, 2, 3, 77)}
_HWC = {"output_layout": "HWC"}


def _batch_norm(shape, channels):
    def parameter(rng, dtype):
        return rng.uniform(0.5, 2, channels).astype(accumulator(dtype))

    slots = ("Scale", "Bias", "Mean", "Variance")
    return {"X": normal(shape, 3, 2), **dict.fromkeys(slots, parameter)}


CASES = {
    "relu": [Case("packs_and_tail", {"X": (13003,)})],
    "scale": [Case("packs_and_tail", {"X": (13003,)}, {"scale": 3, "bias": -2})],
    "cast": [Case("packs_and_tail", {"X": (13003,)}, {"out_dtype": "float16"})],
    "elementwise_add": [
        Case("packs_and_tail", {"X": (13003,), "Y": (13003,)}),
        Case("packed_rows", {"X": (900, 16), "Y": (16,)}),
        Case("packed_planes", {"X": (1, 3, 1), "Y": (4, 3, 800)}),
    ],
    "sum": [Case("packs_and_tail", {f"X{i}": (5003,) for i in range(4)})],
    "reduce_mean": [
        Case("split_packed_row", {"X": (2, 33000)}, {"dim": 1}),
        Case("split_row", {"X": (4501,)}),
        Case("split_packed_columns", {"X": (2100, 16)}),
        Case("split_columns", {"X": (300, 35)}),
        Case("many_rows", {"X": (1001, 3)}, {"dim": 1}),
        Case("alternating_axes", {"X": (3, 2, 4, 3, 16)}, {"dim": (0, 2, 4)}),
    ],
    "softmax": [
        Case("packed_rows", {"X": (70, 136)}),
        Case("row_over_warps", {"X": (2, 2400)}),
        Case("many_columns", {"X": (3, 70, 50)}, {"axis": 1}),
    ],
    "softmax_with_cross_entropy": [
        Case("packed_hard", {"Logits": (70, 136), "Label": uniform((70, 1), 0, 136, INT64)}),
        Case(
            "packed_soft", {"Logits": (3, 800), "Label": uniform((3, 800), 0, 1)}, {"soft_label": 1}
        ),
    ],
    "batch_norm": [
        Case("packed_planes", _batch_norm((5, 3, 480), 3)),
        Case("split_packed_channels", _batch_norm((600, 64), 64)),
        Case("split_planes", _batch_norm((3, 1, 1501), 1)),
    ],
    "pool2d": [
        Case("packed_max", {"X": (2, 27, 30, 16)}, _LAST | _WINDOW | {"pooling_type": "max"}),
        Case("packed_avg", {"X": (2, 27, 30, 16)}, _LAST | _WINDOW | {"pooling_type": "avg"}),
        Case("packed_5x7", {"X": (1, 9, 9, 8)}, _LAST | {"ksize": (5, 7), "pooling_type": "avg"}),
        Case("teams_of_rows", {"X": (2, 2, 3, 600)}, {"ksize": (3, 599), "pooling_type": "max"}),
        Case("many_teams", {"X": (1, 30, 9, 9)}, {"ksize": 7, "pooling_type": "avg"}),
        Case(
            "teams_of_columns", {"X": (2, 17, 18, 5)}, _LAST | {"ksize": 17, "pooling_type": "max"}
        ),
    ],
    "matmul_v2": [
        Case("many_tiles", {"X": (2, 70, 19), "Y": (2, 67, 19)}, {"trans_y": True}),
        Case("split_depth", {"X": (5, 1100), "Y": (1100, 4)}),
        Case("split_gradient", {"X": (350, 3, 3), "Y": (3, 5)}),
    ],
    "conv2d": [
        Case(
            "split_gradient",
            {"Input": (2, 24, 24, 2), "Filter": (3, 2, 3, 3)},
            _LAST | {"paddings": 1},
        ),
        Case("many_tiles", {"Input": (1, 2, 19, 19), "Filter": (66, 2, 3, 3)}, {"strides": 2}),
    ],
    "fused_conv2d": [
        Case(
            "many_tiles",
            {"Input": (1, 4, 9, 9), "Filter": (132, 2, 1, 1), "Bias": (132,)},
            {"groups": 2, "activation": "relu"},
        )
    ],
    "crop_mirror_normalize": [
        Case(
            "rgb_planes",
            {"X": uniform((4, 80, 99, 3), 0, 256, np.dtype(np.uint8))},
            {"crop": (64, 96)},
        ),
        Case("rgb_crops", _PHOTOS, _NORMALIZED | _PER_IMAGE),
        Case("rgb_four_planes", _PHOTOS, _NORMALIZED | _PER_IMAGE | _FOURTH),
        Case("rgb_pixels", _PHOTOS, _NORMALIZED | _PER_IMAGE | _HWC),
        Case("rgb_padded_pixels", _PHOTOS, _NORMALIZED | _PER_IMAGE | _HWC | _FOURTH),
        Case(
            "packed_padding",
            {"X": normal((3, 24, 35, 2), 0, 50, FLOAT32)},
            _PER_IMAGE | {"crop": (30, 48), "out_of_bounds_policy": "pad", "fill_values": (5, 9)},
        ),
    ],
}


def _runs():
    for name, cases in CASES.items():
        for variant in registry.variants(registry.op(name)):
            if variant.place.startswith("cuda") and variant.library == "plain":
                mark = pytest.mark.optest(name, variant)
                for case in cases:
                    label = f"{name}-{case.name}-{variant}"
                    yield pytest.param(name, case, variant, id=label, marks=mark)


@pytest.mark.parametrize(("name", "case", "variant"), list(_runs()))
def test_a_small_grid_covers_a_large_array(name, case, variant, monkeypatch):
    monkeypatch.setattr(geometry, "MAX_BLOCKS", 2)
    inputs = case.make_inputs(np.random.default_rng(0), variant.dtype)
    trial = OperatorCall.of(registry.op(name), variant, inputs, case.attrs)
    checking.check_outputs(trial, seed=0, probed=False)
    if trial.has_gradient():
        checking.check_gradients(trial, seed=0, probed=False)
