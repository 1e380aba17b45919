"""`optest replay`: runs a saved failing case again."""

import argparse
import contextlib
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from optest.emulator.host.block import emulated_cuda
from optest.explain import keeping, saved_case
from optest.explain.saved_case import SavedCase
from optest.frontends.conclusion import RAISED_BY_KERNEL
from optest.frontends.function import FunctionCall
from optest.frontends.operators import checking
from optest.frontends.operators.call import OperatorCall
from optest.frontends.operators.origin import concluded
from optest.frontends.operators.selection import as_variant
from optest.frontends.settings import contract_of, restored
from optest.loading import load_source
from optest.model import trees
from optest.model.case import HandSet
from optest.model.quantized import Quantized
from optest.model.result import Result
from optest.model.wrappers import Wrapper
from optest.running.autograd import Autograd
from optest.running.bridge import NumpyReference
from optest.running.library import sent_to
from optest_kernels.core import registry
from optest_kernels.core.errors import UnsupportedError

STILL_FAILS = 1


def run(options: argparse.Namespace) -> int:
    saved = saved_case.load(options.file)
    print(f"Saved failure: {saved.summary}")
    was_emulated = "torch cuda_emulated" in saved.libraries
    with emulated_cuda() if was_emulated else contextlib.nullcontext():
        return _replay(saved, options)


def _replay(saved: SavedCase, options: argparse.Namespace) -> int:
    try:
        saved = _in_their_libraries(saved)
        again = _operator_check(saved, options) if saved.op else _function_check(saved, options)
    except (AttributeError, ImportError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{options.file} cannot be replayed: {error}") from None
    try:
        with keeping.paused():
            result = again()
    except AssertionError as failure:
        print(f"FAILED: {failure}")
        return STILL_FAILS
    except UnsupportedError as refusal:
        raise ValueError(f"the case cannot run here: {refusal}") from None
    except Exception as error:
        if RAISED_BY_KERNEL not in getattr(error, "__notes__", ()):
            raise ValueError(f"{options.file} cannot be checked: {error}") from None
        print(f"FAILED: the kernel raised {error!r}")
        return STILL_FAILS
    print(f"Passed, using {result.share:.0%} of the bound.")
    return 0


def _in_their_libraries(saved: SavedCase) -> SavedCase:
    """Each array goes back to the library and the device that it came from."""
    libraries = iter(saved.libraries)

    def send(_: trees.Path, leaf: Any) -> Any:
        if isinstance(leaf, Wrapper):
            return dataclasses.replace(leaf, value=send(_, leaf.value))
        if isinstance(leaf, Quantized):
            return leaf.holding([send(_, part) for part in leaf.parts().values()])
        library = next(libraries, None) if isinstance(leaf, np.ndarray) else None
        return sent_to(library, leaf) if library else leaf

    if not any(saved.libraries):
        return saved
    inputs = trees.mapped(send, saved.inputs, "an input")
    attrs = {name: trees.mapped(send, value, name) for name, value in saved.attrs.items()}
    return dataclasses.replace(saved, inputs=inputs, attrs=attrs)


def _operator_check(saved: SavedCase, options: argparse.Namespace) -> Callable[[], Result]:
    if options.kernel or options.reference:
        raise ValueError(f"this case runs the registered {saved.op}; drop --kernel and --reference")
    try:
        op = registry.op(str(saved.op)).with_input_count(len(saved.inputs))
        variant = as_variant(op, str(saved.variant))
    except ValueError as error:
        raise ValueError(f"{error}. Add --load FILE for the file that registers it") from None
    if len(saved.inputs) != len(op.inputs):
        raise TypeError(f"it has {len(saved.inputs)} input(s) for {', '.join(op.inputs)}")
    call = OperatorCall.of(
        op, variant, dict(zip(op.inputs, saved.inputs, strict=True)), saved.attrs
    )
    keywords = dict(saved.keywords)
    tolerance = keywords.pop("tolerance", None)
    case = (checking.gradients_case if saved.backward else checking.outputs_case)(call, **keywords)
    case = dataclasses.replace(case, seed=saved.seed, tolerance=tolerance and HandSet(**tolerance))
    return partial(concluded, call, restored(case, **saved.settings))


def _function_check(saved: SavedCase, options: argparse.Namespace) -> Callable[[], Result]:
    # A file never chooses what code runs, so the functions come from the command line alone.
    if not (options.kernel and options.reference):
        raise ValueError(
            "this case is of a plain function; name it with --kernel FILE:NAME, and its reference"
            " with --reference FILE:NAME"
        )
    kernel = _function(options.kernel, Autograd, saved)
    reference = _function(options.reference, NumpyReference, saved)
    keywords: Any = dict(saved.keywords)
    wrt = keywords.pop("wrt", None)
    call = FunctionCall(
        kernel, reference, saved.inputs, saved.attrs, contract_of(keywords), saved.seed
    )
    case = call.backward_case(call.differentiable(wrt)) if saved.backward else call.forward_case()
    return partial(call.concluded, restored(case, **saved.settings))


def _function(address: str, wrapper: type[Autograd | NumpyReference], saved: SavedCase) -> Any:
    source, _, name = address.rpartition(":")
    if not source:
        raise ValueError(f"{address!r} must be FILE:NAME or MODULE:NAME")
    function = getattr(load_source(source), name, None)
    if not callable(function):
        raise ValueError(f"{source} has no function {name!r}")
    was_wrapped = wrapper.__name__ in saved.wrappers and not isinstance(function, wrapper)
    return wrapper(function) if was_wrapped else function
