"""Nested and keyword arguments, nested results, wrappers, and what a kernel declares of memory."""

import dataclasses
from collections import namedtuple

import numpy as np
import pytest
from support.cases import failure_of
from support.maths import normal, softmax, tanh_grad

import optest
from optest import ledger

X, W = normal(5, 8), normal(8, seed=1)


def naive_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


class TestTrees:
    @pytest.mark.parametrize(
        ("nest", "pick", "name"),
        [
            (lambda x: [x], lambda tree: tree[0], "input 0[0]"),
            (lambda x: {"a": (3, x)}, lambda tree: tree["a"][1], "input 0['a'][1]"),
            (namedtuple("Batch", "x"), lambda tree: tree.x, "input 0[0]"),
        ],
    )
    def test_a_nested_array_is_probed(self, nest, pick, name):
        def reference(tree):
            return softmax(pick(tree))

        optest.check(reference, reference, nest(X))
        text = failure_of(optest.check, lambda tree: naive_softmax(pick(tree)), reference, nest(X))
        assert f"applied to {name})" in text

    def test_keywords_reach_both_and_their_arrays_are_probed(self):
        def reference(*, x, gain):
            return gain * softmax(x)

        kwargs = {"x": X, "gain": 2.0}
        optest.check(reference, reference, kwargs=kwargs)
        text = failure_of(
            optest.check, lambda x, gain: gain * naive_softmax(x), reference, kwargs=kwargs
        )
        assert "applied to x)" in text

    def test_results_may_be_dicts_and_hold_none(self):
        def reference(x):
            return {"top": x.max(-1), "rest": (None, [x.min(-1)])}

        optest.check(lambda x: dict(reversed(reference(x).items())), reference, X)
        optest.check(lambda x: (np.tanh(x), None), np.tanh, X)
        wrong = failure_of(optest.check, lambda x: reference(x) | {"top": x.min(-1)}, reference, X)
        assert wrong.startswith("output['top']: 5 of 5")
        renamed = failure_of(optest.check, lambda x: {"a": x.min(-1), "b": x.max(-1)}, reference, X)
        assert (
            "returned output['a'], output['b']; expected output['top'], output['rest']" in renamed
        )

    def test_results_are_matched_by_their_place_and_name(self):
        ours, theirs = namedtuple("Ours", "low high"), namedtuple("Theirs", "high low")
        optest.check(lambda x: theirs(3 * x, 2 * x), lambda x: ours(2 * x, 3 * x), X)
        optest.check(lambda x: (2 * x, 3 * x), lambda x: {"out": 2 * x, "lse": 3 * x}, X)
        failure_of(optest.check, lambda x: theirs(2 * x, 3 * x), lambda x: ours(2 * x, 3 * x), X)
        failure_of(optest.check, lambda x: (None, -x), lambda x: (-x, None), X)
        arguments = lambda x, _, w: x * w, X, np.arange(3), -X
        optest.check_grad(lambda dy, x, _, w: (dy * w, None, dy * x), *arguments)
        failure_of(optest.check_grad, lambda dy, x, _, w: (dy * w, dy * x, None), *arguments)

    def test_what_cannot_be_probed_is_passed_on_and_named(self):
        class Settings(dict):
            __getattr__ = dict.get

        @dataclasses.dataclass
        class Tables:
            gains: np.ndarray

        def function(x, settings, tables, order):
            gains = settings.gains * tables.gains * settings.phases.real.astype(x.dtype)
            return (x * gains).transpose(order)

        others = Settings(gains=W, phases=W + 0j), Tables(W), tuple(np.argsort([4, 3]))
        assert "in input 1['phases'], input 2 were passed on" in str(
            optest.check(function, function, X, *others)
        )

    def test_out_and_grad_out_are_nested_as_the_results_are(self):
        def reference(x):
            return {"sin": np.sin(x), "twice": 2 * x}

        def kernel(x, *, out):
            out["sin"][...], out["twice"][...] = np.sin(x), 2 * x

        optest.check(kernel, reference, X, domain=(-9, 9))
        optest.check_grad(
            lambda dy, x: dy["sin"] * np.cos(x) + 2 * dy["twice"], reference, X, domain=(-9, 9)
        )

    @staticmethod
    def scaled(x, parameters):
        return x * parameters["w"]

    def test_a_nested_array_has_its_gradient_checked(self):
        def backward(gain):
            return lambda dy, x, p: (dy * p["w"], {"w": gain * (dy * x).sum(0), "n": None})

        inputs = X, {"w": W, "n": 3}
        assert optest.check_grad(backward(1), self.scaled, *inputs).unchecked == ()
        text = failure_of(optest.check_grad, backward(2), self.scaled, *inputs)
        assert text.startswith("gradient of input 1['w']")

    def test_top_level_gradients_alone_pass_and_the_result_names_the_rest(self):
        with ledger.recording() as records:
            result = optest.check_grad(lambda dy, x, p: dy * p["w"], self.scaled, X, {"w": W})
        assert "Unchecked: input 1['w']" in str(result)
        assert [record.passed for record in records] == [True]
        failure_of(optest.check_grad, lambda dy, x, p: dy, self.scaled, X, {"w": W})

    def test_autograd_takes_trees_and_keywords(self):
        torch = pytest.importorskip("torch")

        def function(cut):
            return lambda xs, *, w: {"y": (xs[0] * cut(w) + xs[1]).tanh()}

        right, inputs = function(lambda w: w), [torch.tensor(X), torch.tensor(X).cos()]
        kwargs = {"w": torch.tensor(W)}
        optest.check_grad(optest.autograd(right), right, inputs, kwargs=kwargs, domain=(-9, 9))
        wrong = optest.autograd(function(torch.detach))
        assert "gradient of w" in failure_of(optest.check_grad, wrong, right, inputs, kwargs=kwargs)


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


class TestMemory:
    def test_a_kernel_may_destroy_what_it_declares(self):
        def backward(dy, x):
            dy[...] = tanh_grad(dy, x)
            return dy

        assert "clobbers=" in failure_of(optest.check_grad, backward, np.tanh, X)
        with ledger.recording() as records:
            optest.check_grad(backward, np.tanh, X, clobbers=["grad_out"])
        assert records[0].declared == ("clobbers=grad_out",)
        optest.check(lambda x: np.tanh(x, out=x), np.tanh, X, clobbers=0)
        failure_of(optest.check, lambda x, y: np.add(x, y, out=y), np.add, X, -X, clobbers=0)

    def test_a_refused_layout_names_its_keyword(self):
        def kernel(x):
            assert x.flags.c_contiguous
            return 2 * x

        text = failure_of(optest.check, kernel, lambda x: 2 * x, X)
        assert "layout='contiguous'" in text
        assert "the kernel's own exception" in text
        optest.check(kernel, lambda x: 2 * x, X.T, layout="contiguous")

    def test_a_refused_alignment_names_its_keyword(self):
        def needing(alignment):
            return lambda x: 2 * x if x.ctypes.data % alignment == 0 else x

        assert "align=16" in failure_of(optest.check, needing(16), lambda x: 2 * x, X)
        optest.check(needing(16), lambda x: 2 * x, X, align=16)
        optest.check(needing(256), lambda x: 2 * x, X, align=256)
        assert "only 16 bytes" in failure_of(
            optest.check, needing(32), lambda x: 2 * x, X, align=16
        )

    @pytest.mark.parametrize(
        "view", [X[:, :5], X[::2, ::-1], normal(2, 10**5)[:, :3], np.broadcast_to(W, (3, 8))]
    )
    def test_the_given_call_keeps_the_users_strides(self, view):
        def kernel(x):
            return (3 if x.strides == view.strides else 2) * x

        assert "probe" not in failure_of(optest.check, kernel, lambda x: 2 * x, view)
        optest.check(kernel, lambda x: 2 * x, view, skip_probes="strided", reason="dense only")

    def test_torch_tensors_keep_their_strides_and_are_aligned(self):
        torch = pytest.importorskip("torch")
        seen = []
        x = torch.tensor(X)[:, 1:4]
        optest.check(lambda x: seen.append((x.stride(), x.data_ptr() % 256)) or -x, torch.neg, x)
        assert seen[:9] == [((8, 1), 0)] * 9

    def test_with_vary_out_is_strided_too(self):
        def kernel(x, *, out):
            np.lib.stride_tricks.as_strided(out, (out.size,), (4,))[:] = 2 * x.ravel()

        optest.check(kernel, lambda x: 2 * x, X)
        assert "`out` transposed" in failure_of(optest.check, kernel, lambda x: 2 * x, X, vary=True)


endless = []
endless.append(endless)


@pytest.mark.parametrize(
    ("inputs", "keywords", "error", "message"),
    [
        ([X, endless], {}, ValueError, "input 1 is nested more than 32"),
        ([optest.InOut(3.0)], {}, TypeError, "input 0: optest.InOut takes an array"),
        ([optest.Indices(X)], {}, TypeError, "input 0: indices are integers"),
        ([optest.Indices(np.arange(4), limit=3)], {}, ValueError, "input 0 runs from 0 to 3"),
        ([optest.Indices(np.zeros(2, int), unique=True)], {}, ValueError, "input 0 is declared"),
        ([optest.Offsets(np.array([3, 1]))], {}, ValueError, "input 0: .* never fall"),
        ([X], {"clobbers": [2]}, ValueError, "clobbers names 2"),
        ([X], {"clobbers": "grad_out"}, ValueError, "clobbers names 'grad_out'"),
        ([X], {"clobbers": [1.5]}, TypeError, "clobbers takes positions or names"),
        ([X], {"layout": "dense"}, ValueError, "unknown layout 'dense'"),
        ([X], {"align": 24}, ValueError, "align is in bytes"),
        ([X], {"kwargs": [1]}, TypeError, "kwargs must be a dict"),
        ([X], {"kwargs": {"out": X}}, ValueError, "kwargs cannot hold `out`"),
        ([X], {"varry": True}, TypeError, "mean 'vary'"),
        ([X], {"vary": ["shape"]}, ValueError, "mean 'shapes'"),
        ([X], {"shapes": "m n, n"}, ValueError, r"describes 2 array\(s\), but there are 1"),
        ([X], {"shapes": "n"}, ValueError, "'n' does not fit input 0"),
        ([X], {"shapes": "n n"}, ValueError, "an axis of 8 stands where 'n' is 5"),
        ([X], {"shapes": "m n", "sizes": {"k": [1]}}, ValueError, "sizes: unknown axis 'k'"),
        ([X], {"shapes": "m n", "sizes": {"n": 4}}, TypeError, "sequence of integers"),
        ([X], {"shapes": "m n", "sizes": {"n": []}}, ValueError, "one size or more"),
        ([X], {"sizes": {"n": [1]}}, ValueError, "first name the axes"),
        ([X], {"timeout": 0}, ValueError, "timeout must be positive"),
        ([X], {"budget": "1m"}, TypeError, "budget is a number of seconds"),
        ([X], {"isolate": 1}, TypeError, "isolate must be True or False"),
    ],
)
def test_a_bad_declaration_is_named_before_the_kernel_runs(inputs, keywords, error, message):
    with pytest.raises(error, match=message):
        optest.check(lambda *_: pytest.fail("the kernel ran"), lambda x, *_: x, *inputs, **keywords)


def test_wrappers_do_not_nest():
    with pytest.raises(TypeError, match=r"optest\.InOut cannot wrap optest\.Fixed"):
        optest.InOut(optest.Fixed(X))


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
