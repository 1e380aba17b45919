"""Sees each build and launch in the solution's process, even those whose errors it catches."""

import contextlib
import importlib.util
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.utils import cpp_extension
from torch.utils._pytree import tree_map_only

from optest.emulator import worker
from optest.emulator.findings import Finding
from optest.emulator.host import extensions
from optest.emulator.host.runtime import RUNTIME
from optest_kernels.core.cuda_program import CompileError
from optest_kernels.core.errors import UnsupportedError

from . import blame

_BUILD_SIGNATURE = inspect.signature(cpp_extension._jit_compile)
_TOUCHES_ELEMENTS = re.compile(r"data_ptr|accessor|\bdata\s*<")  # other C++ only calls torch


class StepLimit(NamedTuple):
    """How far the emulator goes with one launch."""

    most_steps: int
    refuses_more: bool = False  # a longer launch is refused, and not taken for a hang


class Watch:
    """Its patches are never undone, since the process ends with the judgement."""

    limit: StepLimit

    def __init__(self, *, emulated: bool, build_seconds: float) -> None:
        self._emulated, self._build_seconds = emulated, build_seconds
        self.errors: list[Exception] = []
        self.launches = True  # False skips them

    def install(self) -> None:
        self._watch_builds()
        if self._emulated:
            self._watch_the_emulator()
        elif importlib.util.find_spec("cupy"):
            self._watch_cupy()

    def _watched(self, launch: Callable[..., None]) -> Callable[..., None]:
        def run(*arguments: Any) -> None:
            try:
                if self.launches:
                    launch(*arguments)
            except Exception as error:
                self.errors.append(self._meaning_of(error))
                raise

        return run

    def _meaning_of(self, error: Exception) -> Exception:
        if type(error) is ValueError:  # the driver would refuse it, and leave the output unwritten
            return blame.fault("launch", str(error))
        if not isinstance(error, Finding):
            return UnsupportedError(str(error))
        is_refused = error.kind == "too_many_steps" and self.limit.refuses_more
        return UnsupportedError(str(error)) if is_refused else error

    def _watch_the_emulator(self) -> None:
        def limited(kernel: Any, launch: Any, arguments: Any, checks: worker.Checks) -> Any:
            checks = checks._replace(most_steps=self.limit.most_steps)
            return unlimited(kernel, launch, arguments, checks)

        unlimited, worker.run = worker.run, limited
        vars(RUNTIME)["launch"] = self._watched(RUNTIME.launch)
        if importlib.util.find_spec("triton"):
            from optest.emulator.host.triton_driver import Launcher

            Launcher.__call__ = self._watched(Launcher.__call__)  # type: ignore[method-assign]

    def _watch_cupy(self) -> None:
        cupy: Any = importlib.import_module("cupy")
        real = cupy.RawKernel

        def launch(kernel: Any, *arguments: Any, **keywords: Any) -> None:
            if self.launches:
                real.__call__(kernel, *arguments, **keywords)

        cupy.RawKernel = type("RawKernel", (real,), {"__call__": launch})

    def _watch_builds(self) -> None:
        build = cpp_extension._jit_compile

        def watched(*arguments: Any, **keywords: Any) -> Any:
            given = _BUILD_SIGNATURE.bind(*arguments, **keywords).arguments
            try:
                if any(str(source).endswith(".cu") for source in given["sources"]):
                    return build(*arguments, **keywords)
                return self._host_only(given, lambda: build(*arguments, **keywords))
            except Exception as error:
                self.errors.append(blame.build_blamed(error, given, self._build_seconds))
                raise

        cpp_extension._jit_compile = watched

    def _host_only(self, given: Mapping[str, Any], build: Callable[[], Any]) -> Any:
        """With no CUDA, a function is the kernel, if it works on the elements itself."""
        module = None
        with contextlib.suppress(CompileError, UnsupportedError):  # torch's build takes a minute
            module = extensions.load(**given) if self._emulated else None
        module = module or build()
        texts = (Path(source).read_text("utf-8", "replace") for source in given["sources"])
        if not (isinstance(module, ModuleType) and any(map(_TOUCHES_ELEMENTS.search, texts))):
            return module
        watched = ModuleType(module.__name__)
        for name, value in vars(module).items():
            setattr(watched, name, self._skippable(value) if inspect.isroutine(value) else value)
        return watched

    def _skippable(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if self.launches:
                return function(*arguments, **keywords)
            # Only a call shows what it returns. It works on copies, and its results are blanked.
            arguments, keywords = tree_map_only(torch.Tensor, torch.clone, (arguments, keywords))
            return tree_map_only(torch.Tensor, torch.zeros_like, function(*arguments, **keywords))

        return call
