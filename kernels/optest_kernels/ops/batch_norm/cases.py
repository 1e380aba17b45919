"""The conformance suite of batch_norm."""

from collections.abc import Iterator
from math import inf, nan

import ml_dtypes
import numpy as np

from ...core.cases import Case, Maker, full, normal, uniform, values
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType, Shape, accumulator

_LAST = {"data_layout": "NHWC"}
_TEST = {"is_test": True}
_WIDE = (FLOAT64, FLOAT32)
_BIAS = 0.25  # of the cases with known answers


def _parameter(maker: Maker) -> Maker:
    return lambda rng, dtype: maker(rng, accumulator(dtype))


def inputs(x: Shape | Maker, channels: int, **given: Maker) -> dict[str, Shape | Maker]:
    """X with random parameters, apart from those given."""
    shape = (channels,)
    drawn = {
        "Scale": normal(shape, 1, 0.5),
        "Bias": normal(shape),
        "Mean": normal(shape),
        "Variance": uniform(shape, 0.5, 2),
    }
    return {"X": x} | {slot: _parameter(maker) for slot, maker in (drawn | given).items()}


def _plain(x: Maker, channels: int, **given: Maker) -> dict[str, Shape | Maker]:
    """X with a scale of 1 and a known bias."""
    return inputs(x, channels, Scale=full((channels,), 1), Bias=full((channels,), _BIAS), **given)


def _extremes(_: np.random.Generator, dtype: DType) -> Array:
    """Channels whose sum, differences and squares all overflow the dtype."""
    signs = [[1, 1], [1, -1], [1, -1], [-1, -1]]
    return (np.array(signs) * float(ml_dtypes.finfo(dtype).max)).astype(dtype)


def _outlier_first(rng: np.random.Generator, dtype: DType) -> Array:
    """Defeats a one-pass variance that is shifted by the first sample."""
    x = rng.standard_normal((3000, 2))
    x[0] = 1000
    return x.astype(dtype)


def batch_norm() -> Iterator[Case]:
    tuned = {"momentum": 0.7, "epsilon": 0.01}
    yield Case("training", inputs(normal((3, 4, 5, 7), 2, 3), 4), tuned, probed=True)
    yield Case("training_channels_last", inputs((3, 4, 5, 7), 7), _LAST, probed=True)
    yield Case("inference", inputs((3, 4, 5, 7), 4), _TEST | tuned, probed=True)
    yield Case("inference_channels_last", inputs((2, 3, 5, 11), 11), _TEST | _LAST, probed=True)
    yield Case("global_statistics", inputs((3, 4, 5), 4), {"use_global_stats": True})
    yield Case("matrix", inputs((37, 5), 5))
    yield Case("volumes", inputs((2, 3, 2, 3, 4), 3))
    yield Case("one_channel", inputs((5, 1, 9), 1))
    yield Case("long_planes", inputs((2, 2, 4099), 2))
    yield Case("many_channels", inputs((9, 1031), 1031))
    yield Case("threaded", inputs((5, 7, 61, 67), 7), grad=False, large=True)
    yield Case("threaded_channels_last", inputs((5, 61, 67, 7), 7), _LAST, grad=False, large=True)
    for samples in 2**10, 2**10 + 1:  # oneDNN's own gradient ends between them
        yield Case(f"{samples}_samples", inputs(uniform((samples, 3), 0, 1), 3), dtypes=(FLOAT32,))
    images = inputs(uniform((2, 224, 224, 3), 0, 1), 3)
    yield Case("two_images", images, _LAST, (FLOAT32,), large=True)
    yield Case("empty_batch", inputs((0, 3, 2, 2), 3))
    yield Case("no_channels", inputs((2, 0, 2, 2), 0))
    yield Case("one_sample", _plain(normal((1, 3)), 3), grad=False, expect={"Y": _BIAS})
    yield Case(
        "running_statistics",
        _plain(values([[1], [2], [3], [6]]), 1, Mean=values([1]), Variance=values([2])),
        {"momentum": 0.75},
        grad=False,
        expect={"MeanOut": 1.5, "VarianceOut": 2.375, "SavedMean": 3},
    )
    yield Case(
        "large_offset", _plain(values([[10000], [10001]]), 1), {"momentum": 0}, _WIDE, grad=False
    )
    yield Case(
        "large_offset_variance",
        _plain(values([[10000], [10001]]), 1),
        {"momentum": 0},
        _WIDE,
        grad=False,
        expect={"VarianceOut": 0.25},
    )
    yield Case("large_offset_planes", inputs(normal((4, 3, 300), 3000, 16), 3), grad=False)
    yield Case("outlier_first", inputs(_outlier_first, 2), grad=False)
    yield Case(
        "large_constant",
        _plain(full((2, 1), 1e7), 1),
        dtypes=(*_WIDE, BFLOAT16),
        grad=False,
        expect={"Y": _BIAS},
    )
    yield Case(
        "inexact_constant", _plain(full((7, 2, 111), 1234.567), 2), grad=False, expect={"Y": _BIAS}
    )
    yield Case(
        "inexact_constant_channels_last",
        _plain(full((777, 3), 1234.567), 3),
        grad=False,
        expect={"Y": _BIAS},
    )
    yield Case(
        "at_the_running_mean",
        _plain(full((3, 1), 49152), 1, Mean=values([49152]), Variance=values([0])),
        _TEST,
        grad=False,
        expect={"Y": _BIAS},
    )
    yield Case(
        "at_the_limit", inputs(_extremes, 2), dtypes=(FLOAT32, FLOAT16, BFLOAT16), grad=False
    )
    yield Case(
        "special",
        _plain(values([[nan, 1, 2], [1, inf, 2]]), 3),
        grad=False,
        expect={"Y": [nan, nan, _BIAS], "SavedMean": [nan, inf, 2]},
    )
    yield Case(
        "special_inference",
        _plain(values([[nan], [inf], [-inf]]), 1),
        _TEST,
        grad=False,
        expect={"Y": [[nan], [inf], [-inf]]},
    )
    # A sum of ones stops at 256 in bfloat16, 2048 in float16 and 2**24 in float32.
    yield Case(
        "long_sums",
        _plain(full((2560, 2), 1), 2),
        expect={"Y": _BIAS, "SavedMean": 1},
        expect_grads={"Scale": 0, "Bias": 2560},
    )
    yield Case(
        "longest_sum",
        _plain(full((2**25, 2), 1), 2),
        dtypes=(FLOAT32,),
        grad=False,
        expect={"Y": _BIAS, "SavedMean": 1},
        large=True,
    )
    yield Case(
        "past_32_bits",
        _plain(full((2**20 + 1, 2, 1024), 3), 2),
        dtypes=(FLOAT16,),
        grad=False,
        expect={"Y": _BIAS, "SavedMean": 3},
        huge=True,
    )
