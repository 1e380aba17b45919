"""The conformance suites of the image operators. A variant's dtype is that of the output."""

from collections.abc import Iterator
from math import inf, nan

import numpy as np

from ...core.cases import Case, Maker, full, normal, uniform, values
from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, Shape
from .plan import INPUT_DTYPES

_UINT8, _INT8 = np.dtype(np.uint8), np.dtype(np.int8)
_FLOATING = (FLOAT32, FLOAT16, BFLOAT16)
# They spread bytes over the range of the integer outputs, and a little beyond it.
_MEAN, _STD = (103.7, 116.3, 123.9), (0.9, 1.1, 1.3)
_NORMALIZE = {"mean": _MEAN, "std": _STD}
_INVERSE = {"mean": _MEAN, "inv_stddev": _STD}
_PAD = {"out_of_bounds_policy": "pad"}


def _bytes(*shape: int) -> dict[str, Maker]:
    return {"X": uniform(shape, 0, 256, _UINT8)}


def _row(*data: float, shape: Shape | None = None) -> dict[str, Maker]:
    return {"X": values(data, shape, FLOAT32)}


def _line(*data: float) -> dict[str, Maker]:
    """An image of one row and one channel."""
    return _row(*data, shape=(1, len(data), 1))


def slice_flip_normalize_permute_pad() -> Iterator[Case]:
    window = {"anchor": (-1, 2, 0), "shape": (6, 9, 4), "flip": (False, True, False)}
    everything = window | _INVERSE | {"permuted_dims": (2, 0, 1), "fill_values": (1, 2, 3, 4)}
    yield Case("everything", _bytes(4, 9, 3), everything)
    yield Case("floats", {"X": normal((4, 9, 3), 110, 40, FLOAT32)}, everything, probed=True)
    for dtype in INPUT_DTYPES:  # to one output dtype only, since each pair is compiled
        yield Case(f"from_{dtype}", {"X": uniform((3, 37, 3), 0, 256, dtype)}, _INVERSE, (FLOAT32,))
    yield Case("copy", _bytes(5, 7))
    yield Case(
        "vector", _bytes(4099), {"anchor": -3, "shape": 4200, "flip": True, "fill_values": 9}
    )
    yield Case(
        "five_axes",
        _bytes(2, 3, 4, 5, 6),
        {
            "anchor": (0, 0, -1, 1, 2),
            "shape": (2, 3, 4, 5, 3),
            "flip": (1, 0, 1, 1, 0),
            "permuted_dims": (3, 0, 4, 1, 2),
            "channel_dim": 1,
            **_INVERSE,
        },
    )
    yield Case(
        "planes_to_pixels",
        _bytes(3, 5, 37),
        {"permuted_dims": (1, 2, 0), "channel_dim": 0, **_INVERSE},
    )
    yield Case("channels_flipped", _bytes(2, 19, 3), {"flip": (0, 0, 1), **_INVERSE})
    yield Case(
        "channel_added_first",
        _bytes(2, 5, 3),
        {"anchor": (0, 0, -1), "shape": (2, 5, 4), "fill_values": 7, **_INVERSE},
    )
    yield Case(
        "threaded", _bytes(201, 203, 3), {"permuted_dims": (2, 0, 1), **_INVERSE}, large=True
    )
    yield Case("empty_window", _bytes(4, 5), {"shape": (0, 3)})
    yield Case("empty_input", _bytes(0, 5), {"shape": (2, 3), "fill_values": 5}, expect={"Out": 5})
    yield Case(
        "far_outside",
        _bytes(4, 5),
        {"anchor": (2**40, -(2**40)), "fill_values": 5},
        expect={"Out": 5},
    )
    padded = {"anchor": -1, "shape": 3, "mean": 10, "inv_stddev": 0.5}
    yield Case("zero_fill", _row(20), padded, expect={"Out": [0, 5, 0]})
    yield Case(
        "fill_is_not_normalized",
        _row(20),
        padded | {"fill_values": 42},
        expect={"Out": [42, 5, 42]},
    )
    yield Case(
        "fill_saturates",
        _row(20),
        padded | {"fill_values": (-1, 0, 300)},
        (_UINT8,),
        expect={"Out": [0, 5, 255]},
    )
    yield Case(
        "fill_is_rounded",
        _row(20),
        padded | {"fill_values": (1 + 3 * 2**-12, 0, 5e-8)},
        (FLOAT16,),
        expect={"Out": [1 + 2**-10, 5, 2**-24]},
    )
    yield Case(
        "half_is_rounded",
        _row(1 + 3 * 2**-12, 5e-8, 2049, 65520),
        dtypes=(FLOAT16,),
        expect={"Out": [1 + 2**-10, 2**-24, 2048, inf]},
    )
    yield Case("special", _row(nan, inf, -inf), dtypes=_FLOATING, expect={"Out": [nan, inf, -inf]})
    yield Case(
        "saturates_unsigned",
        _row(nan, inf, -inf, 256, -1, 0.5, 1.5, 2.5),
        dtypes=(_UINT8,),
        expect={"Out": [0, 255, 0, 255, 0, 0, 2, 2]},
    )
    yield Case(
        "saturates_signed",
        _row(nan, inf, -inf, 128, -129, -0.5, -1.5, -2.5),
        dtypes=(_INT8,),
        expect={"Out": [0, 127, -128, 127, -128, 0, -2, -2]},
    )
    # Narrowed to float32 first, one input would lose its last bit and the other become a tie.
    yield Case(
        "int32_cancels", {"X": values([2**24 + 1], dtype=INT32)}, {"mean": 2**24}, expect={"Out": 1}
    )
    yield Case(
        "int32_rounded_once",
        {"X": values([2**24 + 2**16 + 1], dtype=INT32)},
        dtypes=(BFLOAT16,),
        expect={"Out": 2**24 + 2**17},
    )
    yield Case(
        "past_32_bits",
        {"X": full((2**16 + 1, 2**15), 3, _UINT8)},
        {"flip": True},
        (_UINT8,),
        expect={"Out": 3},
        huge=True,
    )


def crop_mirror_normalize() -> Iterator[Case]:
    crop = {"crop": (5, 19), "crop_pos_x": 0.8, "crop_pos_y": 0.3, **_NORMALIZE}
    each = crop | {"mirror": (1, 0, 1), "crop_pos_x": (0, 1, 0.4), "crop_pos_y": (1, 0.5, 0)}
    pixels, padded = {"output_layout": "HWC"}, {"pad_output": True, "fill_values": (1, 2, 3, 4)}
    yield Case("defaults", _bytes(4, 5, 3))
    yield Case(
        "one_image",
        _bytes(9, 24, 3),
        crop | {"mirror": True, "scale": 0.7, "shift": 9.2},
        probed=True,
    )
    yield Case("floats", {"X": normal((9, 24, 3), 110, 40, FLOAT32)}, crop)
    yield Case("per_sample", _bytes(3, 9, 24, 3), each)
    yield Case("per_sample_pixels", _bytes(3, 9, 24, 3), each | pixels, probed=True)
    yield Case("channel_added", _bytes(3, 9, 24, 3), each | padded)
    yield Case("channel_added_pixels", _bytes(3, 9, 24, 3), each | padded | pixels)
    yield Case("padded", _bytes(3, 2, 14, 3), each | _PAD | padded)
    yield Case(
        "padded_pixels", _bytes(3, 2, 14, 3), each | _PAD | pixels | {"fill_values": (1, 2, 3)}
    )
    yield Case("trimmed", _bytes(3, 9, 14, 3), each | {"out_of_bounds_policy": "trim_to_shape"})
    yield Case("height_kept", _bytes(4, 9, 3), {"crop": (0, 4)})
    for channels in (1, 2, 4, 5):
        yield Case(
            f"channels_{channels}",
            _bytes(2, 3, 37, channels),
            {"mirror": (0, 1), "pad_output": True, "mean": 7},
        )
    yield Case("wide", _bytes(2, 1500, 3), {"mirror": True, **_NORMALIZE})
    yield Case("threaded", _bytes(3, 130, 131, 3), each | {"crop": (121, 123)}, large=True)
    yield Case("empty_batch", _bytes(0, 9, 24, 3), crop)
    yield Case("position", _line(10, 20, 30), {"crop": 1, "crop_pos_x": 1}, expect={"Out": 30})
    yield Case("tie_rounds_up", _line(10, 20), {"crop": 1}, expect={"Out": 20})
    yield Case(
        "tie_truncates", _line(10, 20), {"crop": 1, "rounding": "truncate"}, expect={"Out": 10}
    )
    yield Case("tie_rounds_down", _line(10), _PAD | {"crop": (1, 2)}, expect={"Out": [0, 10]})
    yield Case(
        "padding_is_mirrored",
        _line(10, 20),
        _PAD | {"crop": (1, 3), "crop_pos_x": 0, "mirror": True, "fill_values": 42, "mean": 2},
        expect={"Out": [42, 18, 8]},
    )
    yield Case("zero_scale", _line(10, 20), {"scale": 0, "shift": 3}, expect={"Out": 3})
    yield Case(
        "one_mean_many_fills",
        _row(10, 12, 14, shape=(1, 1, 3)),
        {"mean": 2, "std": 2} | padded | pixels,
        expect={"Out": [4, 5, 6, 4]},
    )
    yield Case(
        "half_is_rounded",
        _line(1 + 3 * 2**-12, 5e-8),
        dtypes=(FLOAT16,),
        expect={"Out": [1 + 2**-10, 2**-24]},
    )
    yield Case(
        "past_32_bits",
        {"X": full((2**11 + 1, 1024, 1024, 1), 3, _UINT8)},
        {"mirror": True},
        (_UINT8,),
        expect={"Out": 3},
        huge=True,
    )
