"""Nested and keyword arguments, nested results, and what a kernel declares of memory."""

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
        assert [(x.passed, x.loosened) for x in records] == [
            (True, ("no gradient for input 1['w']",))
        ]
        failure_of(optest.check_grad, lambda dy, x, p: dy, self.scaled, X, {"w": W})

    def test_a_nested_gradient_that_wrt_names_must_be_returned(self):
        for backward in (lambda dy, x, p: dy * p["w"]), (lambda dy, x, p: (dy * p["w"], None)):
            failure_of(optest.check_grad, backward, self.scaled, X, {"w": W}, wrt=[0, 1])

    def test_autograd_takes_trees_and_keywords(self):
        torch = pytest.importorskip("torch")

        def function(cut):
            return lambda xs, *, w: {"y": (xs[0] * cut(w) + xs[1]).tanh()}

        right, inputs = function(lambda w: w), [torch.tensor(X), torch.tensor(X).cos()]
        kwargs = {"w": torch.tensor(W)}
        optest.check_grad(optest.autograd(right), right, inputs, kwargs=kwargs, domain=(-9, 9))
        wrong = optest.autograd(function(torch.detach))
        assert "gradient of w" in failure_of(optest.check_grad, wrong, right, inputs, kwargs=kwargs)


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
