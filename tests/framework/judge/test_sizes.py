"""Reducing a problem's sizes, and pairing its parameters with a solution's."""

import numpy as np
import pytest

pytest.importorskip("torch")

from optest.frontends.judge.pairing import Inventory, otherwise_drawn, paired
from optest.frontends.judge.problem import Problem
from optest.frontends.judge.sizes import Reducer
from optest.frontends.judge.sources import Source

TEMPLATE = """
import torch
from torch import nn
{variables}
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = {layer}
    def forward(self, *inputs):
        return self.layer(*inputs)
def get_inputs(): return {inputs}
def get_init_inputs(): return []
"""


def reduced(variables, layer, inputs, budget=24_000_000, pinned=()):
    source = Source("problem.py", TEMPLATE.format(**locals()))
    changes, work = Reducer(source).reduced(budget, pinned)
    assert work <= budget
    return {name: new for name, (_, new) in changes.items()}, Problem(source, changes)


def test_unequal_sizes_stay_unequal_and_keep_their_factors():
    inputs = "[torch.rand(M, K), torch.rand(K, N)]"
    sizes, _ = reduced("M, K, N = 2048, 4096 * 2, 4096", "torch.matmul", inputs)
    assert sizes == {"M": 128, "K": 512, "N": 256}
    sizes, _ = reduced("M, K, N = 2048, 4096 * 2, 4096", "torch.matmul", inputs, pinned={2048})
    assert "M" not in sizes


def test_tails_stay_and_axes_do_not_change():
    inputs = "[torch.rand(batch_size, *shape, device='cuda')]"
    sizes, _ = reduced("batch_size = 32768; shape = (65535,); dim = 1", "nn.Softmax(dim)", inputs)
    assert sizes.keys() == {"batch_size", "shape"}
    assert (sizes["batch_size"] % 256, sizes["shape"][0] % 256) == (0, 255)


def test_derived_variables_follow():
    variables = "channels = 256; wider = 2 * channels; height = width = 512; kernel_size = 7"
    layer = "nn.Conv2d(channels, wider, kernel_size)"
    sizes, problem = reduced(variables, layer, "[torch.rand(1, channels, height, width)]")
    assert sizes["height"] == sizes["width"]
    channels = sizes["channels"]
    assert problem.parameters["layer.weight"].shape == (2 * channels, channels, 7, 7)


@pytest.mark.parametrize("batch", [1024, 8192])
def test_the_batch_equals_an_extent_only_if_it_really_does(batch):
    variables = f"batch_size, n = {batch}, 8192"
    sizes, _ = reduced(variables, "nn.Linear(n, n)", "[torch.rand(batch_size, n)]")
    assert (sizes["batch_size"] == sizes["n"]) == (batch == 8192)


def test_sizes_that_are_tied_are_halved_together():
    inputs = "[torch.rand(batch_size, width), torch.rand(batch_size)]"
    sizes, _ = reduced("batch_size = width = 32768", "torch.mul", inputs)
    assert sizes["batch_size"] == sizes["width"]


def test_a_recurrent_layer_costs_as_much_at_each_step():
    variables, layer = "steps = 5000", "nn.LSTM(10, 20, batch_first=True)"
    inputs = "[torch.rand(3, steps, 10)]"
    reducer = Reducer(Source("problem.py", TEMPLATE.format(**locals())))
    assert reducer.work - 16 * reducer.elements == 3 * 5000 * 4 * 20 * (10 + 20)


def test_no_size_is_made_tiny_for_a_small_gain():
    variables, layer, inputs = (
        "batch_size = 4096",
        "nn.Linear(99, 99)",
        "[torch.rand(batch_size, 99)]",
    )
    changes, _ = Reducer(Source("problem.py", TEMPLATE.format(**locals()))).reduced(1)
    assert changes["batch_size"][1] > 2


def test_a_transposed_parameter_is_paired_by_its_values():
    square = np.arange(9.0).reshape(3, 3)
    pairing = paired(Inventory({"w": square}, 0, 0), Inventory({"w": square.T.copy()}, 0, 0))
    assert (pairing.pairs["w"].axes, pairing.starts_alike) == ((1, 0), True)


def test_other_draws_are_told_from_another_distribution():
    first, second = np.random.default_rng(0).uniform(-1, 1, (2, 500))
    problem = Inventory({"a": first, "b": first + 1, "c": np.zeros(2)}, 0, 0)
    solution = Inventory({"a": second, "b": 3 * second, "c": second[:2]}, 0, 0)
    pairing = paired(problem, solution)
    assert otherwise_drawn(pairing, problem.parameters, solution.parameters) == ["b", "c"]


def test_the_same_names_pair_whatever_their_order():
    first, second = np.arange(4.0), -np.arange(4.0)
    problem, solution = {"a": first, "b": second}, {"b": first, "a": second}
    assert paired(Inventory(problem, 0, 0), Inventory(solution, 0, 0)).pairs["a"].name == "a"


def test_pairing_goes_by_values_then_names_and_admits_a_guess():
    first, second = np.arange(4.0), -np.arange(4.0)
    ones = np.ones(4)
    problem = Inventory({"a": first, "b": second, "c": ones, "d": ones, "e": np.ones(9)}, 0, 0)
    solution = Inventory({"a": second, "b": first.reshape(2, 2), "x": ones, "y": ones}, 0, 0)
    pairing = paired(problem, solution)
    names = {ours: pair.name for ours, pair in pairing.pairs.items()}
    assert names == {"a": "b", "b": "a", "c": "x", "d": "y"}
    assert (pairing.guessed, pairing.hidden) == (("c", "d"), ())
    assert paired(problem, solution._replace(other_tensors=1)).hidden == ("e",)
