"""`optest emulate`: builds a CUDA program, and runs its main() with the emulator for a GPU."""

import argparse
import ctypes
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from optest.emulator.findings import Finding
from optest.emulator.host import building
from optest.emulator.host.runtime import RUNTIME
from optest_kernels.core.errors import UnsupportedError

FOUND, CANNOT_RUN = 1, 2
_SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx")
_LIBC = ctypes.CDLL(None)


def run(options: argparse.Namespace) -> NoReturn:
    words: list[str] = options.words
    end = words.index("--") if "--" in words else len(words)
    sources = [Path(word) for word in words[:end] if word.endswith(_SOURCE_SUFFIXES)]
    if not sources:
        raise ValueError("name a source file: optest emulate FILE.cu [-- ARGUMENTS]")
    flags = building.whole_flags(
        word for word in words[:end] if not word.endswith(_SOURCE_SUFFIXES)
    )
    # The host's compiler gets what every compiler knows. Programs often check against a slow loop.
    portable = [flag for flag in flags if flag.startswith(("-I", "-D", "-U", "-std="))]
    RUNTIME.on_error = _stop
    try:
        program = building.load_library(sources, ["-Xcompiler=-O2", *flags], ["-O2", *portable])
    except UnsupportedError as refusal:
        raise ValueError(str(refusal)) from None
    if not hasattr(program, "main"):
        raise ValueError(f"{sources[0]} has no main(); optest.RawKernel runs a kernel alone")
    arguments = [os.fsencode(word) for word in (sources[0].stem, *words[end + 1 :])]
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for main() to end
    argv = (ctypes.c_char_p * (len(arguments) + 1))(*arguments)
    # C's exit runs the program's destructors, which may still call the runtime, and so Python.
    _LIBC.exit(program.main(len(arguments), argv))
    raise AssertionError("exit() returned")


def _stop(error: Exception) -> NoReturn:
    """At once, so that no handler in the program can carry on as if nothing had happened."""
    _LIBC.fflush(None)
    sys.stdout.flush()
    found = isinstance(error, Finding)
    print(error if found else f"optest: error: {error}", file=sys.stderr, flush=True)
    os._exit(FOUND if found else CANNOT_RUN)
