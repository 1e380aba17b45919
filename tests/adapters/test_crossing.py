"""What a device function does to its arguments must show in their NumPy originals."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import optest
from optest import Place, ledger
from optest.running.places import on_place


@dataclass
class Remote:
    data: np.ndarray


class Dense(Place):
    """Has memory of its own, and only dense arrays."""

    name = "dense"

    def owns(self, array):
        return isinstance(array, Remote)

    def to_device(self, array):
        return Remote(array.copy())

    def to_host(self, array):
        return array.data.copy()


class Strided(Dense):
    def view(self, memory, offset, shape, steps):
        strides = [step * memory.data.itemsize for step in steps]
        return Remote(as_strided(memory.data[offset:], shape, strides))

    def copy(self, source, target):
        target.data[...] = source.data


either_place = pytest.mark.parametrize("place", [Dense(), Strided()], ids=["dense", "strided"])
MATRIX = np.arange(12.0).reshape(3, 4)
LAYOUTS = {
    "transposed": MATRIX.T,
    "sliced": MATRIX[1:, ::2],
    "reversed": MATRIX[::-1, ::-1],
    "broadcast": np.broadcast_to(MATRIX[1], (5, 4)),
    "unaligned": np.frombuffer(b"\0" + MATRIX.tobytes(), offset=1),
    "scalar": np.float32(3),
    "empty": MATRIX[:0],
    "bfloat16": MATRIX.astype(ml_dtypes.bfloat16)[:, 1],
    "nan": np.full(3, np.nan),
}


def test_a_place_of_numpy_arrays_needs_no_crossing():
    assert on_place(Place(), np.negative) is np.negative


@either_place
@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_cross_in_any_layout(place, layout):
    x = LAYOUTS[layout]
    result = on_place(place, lambda remote: Remote(remote.data.copy()))(x)
    assert (result.dtype, result.shape, result.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("layout", ["transposed", "sliced", "reversed", "broadcast"])
def test_strides_cross(layout):
    x = LAYOUTS[layout]
    assert on_place(Strided(), lambda remote: remote.data.strides)(x) == x.strides


def test_the_gaps_between_elements_cross():
    poisoned = np.array([1, np.nan, 2, np.nan])
    as_if_dense = on_place(Strided(), lambda x: Remote(as_strided(x.data, (2,), (8,))))
    np.testing.assert_array_equal(as_if_dense(poisoned[::2]), [1, np.nan])


def test_none_and_tuples_keep_their_places():
    swap = on_place(Dense(), lambda pair, nothing: (pair[1], nothing, pair[0]))
    second, nothing, first = swap((np.zeros(1), np.ones(1)), None)
    assert (first[0], nothing, second[0]) == (0, None, 1)


@either_place
@pytest.mark.parametrize("writeable", [True, False])
def test_a_changed_input_shows(place, writeable):
    x = np.zeros(4)
    x.flags.writeable = writeable
    on_place(place, lambda remote: remote.data.put(2, 7))(x)
    assert x.tolist() == [0, 0, 7, 0]


@either_place
def test_out_keeps_its_poison_where_it_is_not_written(place):
    out = np.full(3, -1.0)
    on_place(place, lambda *, out: out.data[:2].fill(5))(out=out)
    assert out.tolist() == [5, 5, -1]


def test_a_write_to_either_guard_band_shows():
    def overrun(*, out):
        as_strided(out.data, (3,), (8,))[2] = 1
        as_strided(out.data, (2,), (-8,))[1] = 2

    guarded = np.zeros(8 * 6, np.uint8).view(np.float64)
    on_place(Strided(), overrun)(out=guarded[2:4])
    assert guarded.tolist() == [0, 2, 0, 0, 1, 0]


@either_place
def test_an_overwritten_earlier_result_shows(place):
    static = Remote(np.zeros(2))

    def reusing(x):
        static.data[...] = x.data
        return static

    run = on_place(place, reusing)
    earlier = run(np.ones(2))
    run(np.full(2, 9.0))
    assert earlier.tolist() == [9, 9]


def test_an_array_keeps_its_device_address_when_its_data_changes():
    run = on_place(Strided(), lambda x: (x.data.ctypes.data, x.data.sum()))
    x = np.ones(4)
    address, _ = run(x)
    x += 1
    assert run(x) == (address, 8)


def test_a_small_view_does_not_bring_a_large_array_along():
    class Counting(Strided):
        def to_device(self, array):
            self.sent = array.nbytes
            return super().to_device(array)

    place, large = Counting(), np.zeros(1 << 21)
    on_place(place, lambda x: None)(large[1 << 20 :][:4])
    assert place.sent < large.nbytes / 100


def test_check_takes_the_arrays_of_any_registered_place(scratch_registry):
    def double(x):
        return Remote(2 * x.data)

    def ignoring_strides(x):
        return double(Remote(as_strided(x.data, x.data.shape, np.empty(x.data.shape).strides)))

    optest.register_place(Strided())
    with ledger.recording() as records:
        optest.check(double, double, Remote(MATRIX))
    assert [record.place for record in records] == ["dense"]
    with pytest.raises(AssertionError, match="probe 'strided'"):
        optest.check(ignoring_strides, double, Remote(MATRIX))
