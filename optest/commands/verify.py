"""`optest verify`: runs the conformance suite under pytest."""

import argparse
import os
import re
from pathlib import Path

import pytest

from optest import conformance
from optest.frontends.operators.selection import registered_variants
from optest_kernels.core import registry

from .progress import ProgressBar

_SWITCHES = ("-x", "-q", "-v", "-vv", "-s")  # the common pytest options that take no value


def run(options: argparse.Namespace) -> int:
    names, pytest_options = _split(options.extra)
    for op in map(registry.op, names):
        registered_variants(op)
        if not conformance.cases_of(op):
            raise ValueError(f"{op.name} has no reference to verify against; test it with OpTest")
    print("Kernels are compiled on first use and cached, so a first run pauses.", flush=True)
    suite = Path(conformance.__file__)
    # The user's pytest settings and conftest files belong to their tests, not to this suite.
    isolated = ["-c", os.devnull, f"--rootdir={suite.parent}", "--noconftest", "-pno:cacheprovider"]
    is_verbose = any(re.fullmatch(r"-[xs]*v[vxs]*|--verbose", word) for word in pytest_options)
    display = [] if is_verbose else ["-q", "-oconsole_output_style=classic"]
    return pytest.main(
        [
            str(suite),
            *isolated,
            *("-poptest.plugin", "--import-mode=importlib", "--optest-verify", "--tb=short"),
            *display,
            "-Wignore::pytest.PytestAssertRewriteWarning",  # this command has imported the plugin
            *(f"--optest-op={name}" for name in dict.fromkeys(names)),
            *(f"--optest-load={source}" for source in options.load),
            *pytest_options,
        ],
        plugins=[] if is_verbose else [ProgressBar()],
    )


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Operators, and pytest's options. After an option, only a known name is an operator."""
    known = {op.name for op in registry.ops()}
    names: list[str] = []
    options: list[str] = []
    for word in arguments:
        follows_option = options and options[-1].startswith("-") and options[-1] not in _SWITCHES
        is_value = follows_option and (word not in known or options[-1] in ("-k", "-m"))
        (options if word.startswith("-") or is_value else names).append(word)
    return names, options
