from fractions import Fraction

import numpy as np
import pytest

from optest.model.rounding import round_to, ulp
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_every_midpoint_and_its_float64_neighbours(dtype):
    patterns = np.arange(np.array(np.inf, dtype).view(np.uint16), dtype=np.uint16)
    values = patterns.view(dtype).astype(np.float64)
    midpoints = values + ulp(values, dtype) / 2

    for sign, bit in (1, 0), (-1, 0x8000):
        below, at, above = (
            round_to(sign * x, dtype).view(np.uint16) - bit
            for x in (np.nextafter(midpoints, 0), midpoints, np.nextafter(midpoints, np.inf))
        )
        np.testing.assert_array_equal(below, patterns)
        np.testing.assert_array_equal(at, patterns + patterns % 2)
        np.testing.assert_array_equal(above, patterns + 1)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_huge_integer_is_rounded_once(sign):
    just_past_a_tie = sign * (2**62 + 2**54 + 1)
    rounded = round_to(np.array([just_past_a_tie]), BFLOAT16)
    assert Fraction(float(rounded[0])) == sign * (2**62 + 2**55)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64])
def test_floats_saturate_and_nan_gives_zero(dtype):
    info = np.iinfo(dtype)
    rounded = round_to([np.nan, np.inf, -np.inf, 1e30, 0.5, 1.5, 2.5], dtype)
    assert rounded.tolist() == [0, info.max, info.min, info.max, 0, 2, 2]


def test_special_values_and_scalars_survive():
    assert round_to(np.float64(1e300), BFLOAT16).shape == ()
    rounded = round_to([np.nan, -np.inf, 1e300, -0.0], BFLOAT16).astype(np.float64)
    np.testing.assert_array_equal(rounded, [np.nan, -np.inf, np.inf, 0])
    assert np.signbit(rounded[-1])
