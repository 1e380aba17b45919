"""Cases built by hand, for what no front end offers by itself."""

import dataclasses
import re

import pytest

from optest import ledger
from optest.frontends.conclusion import Origin, conclude
from optest.frontends.signature import Signature
from optest.model.case import Case, Depth, Gradient
from optest_kernels.core.contract import Contract


def case_of(kernel, reference, inputs, contract=None, *, probed=True, **fields):
    contract = contract or Contract()
    signature = Signature(inputs, {}, [f"input {i}" for i in range(len(inputs))])
    arguments = signature.arguments(contract, backward=False)
    depth = Depth.FULL if probed else Depth.GIVEN
    return Case(kernel, reference, arguments, contract=contract, **{"depth": depth} | fields)


def check_forward(case, seed=0):
    return conclude(dataclasses.replace(case, seed=seed), Origin(ledger.Record("cpu")))


def check_backward(case, wrt, seed=0, grad_out=None, positive=False):
    gradient = Gradient(tuple(wrt), grad_out and tuple(grad_out), positive=positive)
    return check_forward(dataclasses.replace(case, gradient=gradient), seed)


def first_grad_out(failure):
    """That of the call on which a backward kernel failed."""
    return failure.verdict.faults[0].arguments[0][1]


def failure_of(check, *arguments, **keywords):
    """The message with which a check fails, less the rerun command: that holds the test's name,
    whose words an assertion would find in any message."""
    with pytest.raises(AssertionError) as caught:
        check(*arguments, **keywords)
    return re.sub(r"\n *Rerun: .*", "", str(caught.value))
