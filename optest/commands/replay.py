"""`optest replay`: runs a saved failing case again."""

import argparse
import inspect
from functools import partial
from typing import Any

from optest.explain import keeping, saved_case
from optest.explain.saved_case import SavedCase
from optest.frontends.function import check, check_grad
from optest.frontends.operators import checking
from optest.frontends.operators.call import OperatorCall
from optest.frontends.operators.selection import as_variant
from optest.loading import load_source
from optest.model.case import HandSet
from optest.model.result import Result
from optest.probes.shapes import Resized
from optest_kernels.core import registry
from optest_kernels.core.errors import UnsupportedError

STILL_FAILS = 1


def run(options: argparse.Namespace) -> int:
    case = saved_case.load(options.file)
    print(f"Saved failure: {case.summary}")
    try:
        again = _operator_check(case, options) if case.op else _function_check(case, options)
        inspect.signature(again.func).bind(*again.args, **again.keywords)
    except TypeError as error:
        raise ValueError(f"{options.file} does not suit this kernel: {error}") from None
    try:
        with keeping.paused():
            result = again()
    except AssertionError as failure:
        print(f"FAILED: {failure}")
        return STILL_FAILS
    except UnsupportedError as refusal:
        raise ValueError(f"the case cannot run here: {refusal}") from None
    print(f"Passed, using {result.share:.0%} of the bound.")
    return 0


def _operator_check(case: SavedCase, options: argparse.Namespace) -> partial[Result]:
    if options.kernel or options.reference:
        raise ValueError(f"this case runs the registered {case.op}; drop --kernel and --reference")
    try:
        op = registry.op(str(case.op)).with_input_count(len(case.inputs))
        variant = as_variant(op, str(case.variant))
    except ValueError as error:
        raise ValueError(f"{error}. Add --load FILE for the file that registers it") from None
    if len(case.inputs) != len(op.inputs):
        raise TypeError(f"it has {len(case.inputs)} input(s) for {', '.join(op.inputs)}")
    trial = OperatorCall.of(op, variant, dict(zip(op.inputs, case.inputs, strict=True)), case.attrs)
    keywords = dict(case.keywords)
    if keywords.get("tolerance") is not None:
        keywords["tolerance"] = HandSet(**keywords["tolerance"])
    if "resized" in keywords:
        trial = Resized.like(trial, **keywords.pop("resized"))
    direction = checking.check_gradients if case.backward else checking.check_outputs
    return partial(direction, trial, seed=case.seed, **keywords)


def _function_check(case: SavedCase, options: argparse.Namespace) -> partial[Result]:
    # A file never chooses what code runs, so the functions come from the command line alone.
    if not (options.kernel and options.reference):
        raise ValueError(
            "this case is of a plain function; name it with --kernel FILE:NAME, and its reference"
            " with --reference FILE:NAME"
        )
    functions = map(_function, (options.kernel, options.reference))
    direction = check_grad if case.backward else check
    return partial(direction, *functions, *case.inputs, seed=case.seed, **case.keywords)


def _function(address: str) -> Any:
    source, _, name = address.rpartition(":")
    if not source:
        raise ValueError(f"{address!r} must be FILE:NAME or MODULE:NAME")
    function = getattr(load_source(source), name, None)
    if not callable(function):
        raise ValueError(f"{source} has no function {name!r}")
    return function
