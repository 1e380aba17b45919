"""Forty publicly reported kernel bugs, each with its right twin. The kernels are model-written."""

from benchmarks.checker.reported.report import Report

from . import activations, attention, indexing, linear, losses, norms, reductions, spatial

PAIRS = [
    item
    for module in (activations, attention, indexing, linear, losses, norms, reductions, spatial)
    for item in vars(module).values()
    if isinstance(item, Report)
]
