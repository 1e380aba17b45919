"""InOut, Fixed, OneOf, Indices and Offsets, for functions and for operators."""

import numpy as np
import pytest
from support.cases import failure_of
from support.maths import normal

import optest

X, W = normal(5, 8), normal(8, seed=1)


def append(cache, rows, slots):
    cache[slots] = rows


class TestInOut:
    cache, rows, slots = normal(12, 8), X[:3], np.array([7, 2, 9])

    def inputs(self):
        return optest.InOut(self.cache), self.rows, optest.Indices(self.slots, unique=True)

    def test_a_cache_update_passes_and_the_users_array_stays(self):
        assert "indices" in optest.check(append, append, *self.inputs()).probes
        assert self.cache.tobytes() == normal(12, 8).tobytes()

    def test_without_the_wrapper_the_failure_names_it(self):
        def kernel(x):
            return np.tanh(x, out=x)

        assert "optest.InOut" in failure_of(optest.check, kernel, np.tanh, X)

    def test_a_wrong_update_fails(self):
        text = failure_of(
            optest.check, lambda c, r, s: append(c, r, s[::-1]), append, *self.inputs()
        )
        assert text.startswith("input 0, as updated: 16 of 96")

    def test_what_is_left_alone_keeps_its_bits(self):
        def kernel(cache, rows, slots):
            cache[5, 5] = np.nextafter(cache[5, 5], 9)
            append(cache, rows, slots)

        text = failure_of(optest.check, kernel, append, *self.inputs())
        assert "1 element(s) of input 0 that the reference leaves alone" in text

    def test_an_update_that_happens_to_change_nothing_may_round(self):
        def halve_and_add(x, y):
            x[...] = x / 2 + y / 2

        def kernel(x, y):
            x[...] = (x / 6 + y / 6) * 3

        optest.check(kernel, halve_and_add, optest.InOut(X), X)

    def test_to_add_a_zero_or_to_clamp_is_no_leaving_alone(self):
        def step(p, g):
            p -= g / 8

        def clamp(x):
            x[x < 0] = 0

        optest.check(
            lambda p, g: np.add(p, g / -8, out=p),
            step,
            optest.InOut(normal(256)),
            normal(256, seed=1),
        )
        optest.check(lambda x: np.maximum(x, 0, out=x), clamp, optest.InOut(normal(256)))

    def test_a_new_array_in_its_place_is_an_update_too(self):
        def scaling(factor):
            return lambda state: state.update(m=state["m"] * factor)

        state = {"m": optest.InOut(X)}
        optest.check(scaling(0.5), scaling(0.5), state)
        optest.check(lambda state: state["m"].__imul__(0.5), scaling(0.5), state)
        assert "input 0['m'], as updated" in failure_of(
            optest.check, scaling(7), scaling(0.5), state
        )

    def test_the_guard_bands_still_watch(self):
        def kernel(x):
            np.lib.stride_tricks.as_strided(x, (x.size + 1,), (4,))[-1] = 0
            x *= 2

        text = failure_of(optest.check, kernel, lambda x: x.__imul__(2), optest.InOut(X))
        assert "out of bounds" in text

    def test_the_ends_of_declared_indices_are_tried(self):
        text = failure_of(
            optest.check, lambda c, r, s: append(c, r, s % 11), append, *self.inputs()
        )
        assert "probe 'indices': input 2 with 11" in text

    def test_torch_updates_in_place_too(self):
        torch = pytest.importorskip("torch")
        inputs = (
            optest.InOut(torch.tensor(self.cache)),
            torch.tensor(self.rows),
            torch.tensor(self.slots),
        )
        optest.check(lambda c, r, s: c.index_copy_(0, s, r), append, *inputs)
        failure_of(optest.check, lambda c, r, s: c.index_add_(0, s, r), append, *inputs)
        optest.check_grad(optest.autograd(torch.tanh_), torch.tanh, inputs[0])


class TestWrappers:
    def test_a_fixed_table_keeps_its_structure_and_its_absence_is_named(self):
        table = np.tile(normal(5, 4), 2)

        def kernel(x, table):
            return x * np.tile(table[:, :4], 2)

        text = failure_of(optest.check, kernel, np.multiply, X, table)
        assert "input 1 has equal halves" in text
        assert "optest.Fixed" in text
        optest.check(kernel, np.multiply, X, optest.Fixed(table), vary=True)
        optest.check_grad(lambda dy, x, t: kernel(dy, t), np.multiply, X, optest.Fixed(table))

    def test_every_choice_is_tried_and_must_be_taken(self):
        def reference(x, mode):
            return getattr(x, mode)(-1)

        mode = optest.OneOf("max", "min")
        assert optest.check(reference, reference, X, mode).varied == ("scalars",)
        text = failure_of(optest.check, lambda x, mode: x.max(-1), reference, X, mode)
        assert "probe 'scalars': input 1='min'" in text
        assert "raised KeyError" in failure_of(
            optest.check, lambda x, m: {"max": x.max(-1)}[m], reference, X, mode
        )

    def test_a_choice_that_the_reference_refuses_is_misuse(self):
        with pytest.raises(ValueError, match="OneOf declares valid"):
            optest.check(lambda x, _: -x, lambda x, at: [-x][at], X, optest.OneOf(0, 1))

    def test_indices_that_are_unique_by_row_stay_so(self):
        def kernel(table, at):
            assert (at[:, 0] != at[:, 1]).all()
            return table[at]

        at = optest.Indices(np.array([[0, 1], [1, 0], [2, 1], [0, 2]]), unique=True)
        assert optest.check(kernel, lambda table, at: table[at], X[:3], at, vary=True).refused == ()

    def test_an_ignored_index_and_repeats_are_tried(self):
        def count(labels, weights):
            return np.bincount(labels[labels != 255], weights[labels != 255], 6).astype(
                weights.dtype
            )

        def clipping(labels, weights):
            return count(np.minimum(labels, 5), weights)

        def overwriting(labels, weights):
            totals = np.zeros(256, weights.dtype)
            totals[labels] = weights
            return totals[:6]

        labels = optest.Indices(np.array([3, 1, 4, 0]), limit=6, ignore=255)
        optest.check(count, count, labels, W[:4])
        assert "with 255" in failure_of(optest.check, clipping, count, labels, W[:4])
        assert "probe 'indices'" in failure_of(optest.check, overwriting, count, labels, W[:4])

    def test_offsets_get_empty_segments(self):
        def sums(x, offsets):
            return np.array([part.sum() for part in np.split(x, offsets[1:-1])])

        def kernel(x, offsets):
            return np.add.reduceat(np.append(x, x[:1]), offsets)[:-1]

        offsets = optest.Offsets(np.array([0, 3, 5, 8]))
        optest.check(sums, sums, W, offsets)
        assert "empty first segment" in failure_of(optest.check, kernel, sums, W, offsets)


@pytest.mark.usefixtures("scratch_registry")
class TestOperators:
    def register(self, kernel):
        slots = [optest.InOut("Cache"), "Rows", optest.Indices("Slots", unique=True)]

        def reference(cache, rows, slots, *, negate):
            append(cache, -rows if negate else rows, slots)

        attrs = {"negate": optest.OneOf(False, True)}
        optest.register_op("append", inputs=slots, outputs=[], attrs=attrs, reference=reference)
        optest.register_kernel("append", dtypes=["float32"], layout="contiguous")(
            kernel or reference
        )
        return {"Cache": TestInOut.cache, "Rows": TestInOut.rows, "Slots": TestInOut.slots}

    def test_wrappers_in_register_op_hold_for_every_test(self):
        result = optest.check_op("append", "cpu_plain_float32", self.register(None))
        assert result.varied == ("shapes", "scalars", "indices")

    def test_a_declared_attribute_is_tried(self):
        inputs = self.register(lambda *arrays, negate: append(*arrays))
        assert "negate=True" in failure_of(optest.check_op, "append", "cpu_plain_float32", inputs)

    @pytest.mark.parametrize("library", ["torch", "jax.numpy"])
    def test_a_kernel_gets_the_arrays_of_the_tests_library(self, library):
        xp = pytest.importorskip(library)
        optest.register_op("mine", inputs=["X"], outputs=["Out"], reference=xp.negative)
        optest.register_kernel(
            "mine", dtypes=["float32"], skip_probes="shapes", reason="time", subnormals="flush"
        )(lambda x: xp.negative(x))

        class TestMine(optest.OpTest):
            def setUp(self):
                self.op_type, self.inputs = "mine", {"X": optest.Fixed(xp.asarray(X))}
                self.outputs = {"Out": xp.asarray(-X)}

            def test_output(self):
                self.check_output()

        outcome = TestMine("test_output").run()
        assert (outcome.testsRun, outcome.wasSuccessful(), outcome.skipped) == (1, True, [])
        assert optest.check_op("relu", "cpu_plain_float32", {"X": xp.asarray(X)}).compared

    def test_a_registered_kernel_cannot_clobber_what_is_not_there(self):
        with pytest.raises(ValueError, match="clobbers names 'Y'"):
            optest.register_kernel("relu", library="mine", dtypes=["float32"], clobbers="Y")


def test_a_tensor_that_needs_a_gradient_may_be_written_to():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True) * 1
    assert optest.check(torch.relu_, torch.relu, x, clobbers=0).compared
    assert optest.check(torch.relu_, torch.relu_, optest.InOut(x)).compared


@pytest.mark.usefixtures("scratch_registry")
def test_an_update_that_is_not_returned_has_no_gradient():
    def doubled(x):
        x *= 2

    with pytest.raises(TypeError, match="return the updated array"):
        optest.check_grad(lambda dy, x: 2 * dy, doubled, optest.InOut(X))
    optest.register_op("doubled", inputs=[optest.InOut("X")], outputs=[], reference=doubled)
    optest.register_kernel("doubled", dtypes=["float32"])(doubled)
    optest.register_grad("doubled", dtypes=["float32"])(lambda dy, x: 2 * dy)
    with pytest.raises(ValueError, match="no output to differentiate"):
        optest.check_op("doubled", "cpu_plain_float32", {"X": X})
