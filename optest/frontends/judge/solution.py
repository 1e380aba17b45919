"""The solution's side. A `Solution` is made in the parent, and only ever called in the child."""

import contextlib
import functools
import importlib.util
import inspect
import os
import resource
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.utils import cpp_extension
from torch.utils._pytree import tree_leaves

from optest.emulator import worker
from optest.emulator.findings import Finding
from optest.emulator.host.block import emulated_cuda
from optest.emulator.host.runtime import RUNTIME
from optest.files import write_atomically
from optest.frontends.signature import STATE_KEYWORD
from optest.running.autograd import Autograd
from optest.running.calling import FlatForward, OutputTree, Template
from optest.running.crossing import Crossing
from optest.running.torch_arrays import TorchDevice
from optest_kernels.core.cuda_program import cache_entry
from optest_kernels.core.errors import UnsupportedError

from . import blame
from .dry_run import refusal_on_shapes_alone
from .pairing import Inventory, Pair
from .problem import Packing, constructed, count_other_tensors, turn_dropout_off, unpacked
from .record import Options
from .sources import Changes, Source, execute


class Effort(NamedTuple):
    """How far the emulator goes with one launch."""

    most_steps: int
    refuses_more: bool = False  # a longer launch is refused, and not taken for a hang


@dataclass(frozen=True)
class Request:
    """What goes with each call. It is complete, since a child that crashed is replaced."""

    changes: Changes
    template: Template | None = None  # None asks for the model's Inventory
    pairs: Mapping[str, Pair] = field(default_factory=dict)  # by the problem's parameter
    wrt: tuple[int, ...] | None = None  # asks for gradients
    packing: Packing = field(default_factory=dict)
    launches: bool = True  # False skips every launch, to show whether any of them matters
    shapes_only: bool = False  # asks why a launch at these sizes would be refused, if one would


def inventory(model: Any, dropouts: int) -> Inventory:
    values = {k: x.detach().double().numpy(force=True) for k, x in model.named_parameters()}
    return Inventory(values, count_other_tensors(model), dropouts)


class Solution:
    def __init__(self, problem: Source, solution: Source, options: Options, emulated: bool) -> None:
        self._problem, self._solution = problem, solution
        self._options, self._emulated = options, emulated
        self._context: contextlib.ExitStack | None = None
        self._models: dict[str, tuple[Any, Inventory]] = {}  # by the changes
        self._functions: dict[str, Callable[..., Any]] = {}  # by the request
        self._errors: list[Exception] = []  # of builds and launches, which it may have caught
        self._launches = True
        self._has_host_code = False
        if emulated:  # each forked child would otherwise spend seconds on what this imports
            with emulated_cuda():
                pass

    def __call__(self, request: Request, effort: Effort, /, *arrays: Any, **scalars: Any) -> Any:
        self._launches, self._effort, self._errors = request.launches, effort, []
        try:
            if self._context is None:
                self._prepare_process()
            with torch.no_grad():
                result = self._serve(request, arrays, scalars)
        except BaseException as error:
            raise blame.blamed([*self._errors, error][0], emulated=self._emulated) from None
        if self._errors:
            raise blame.blamed(self._errors[0], emulated=self._emulated)
        return result

    def _serve(self, request: Request, arrays: Any, scalars: Mapping[str, Any]) -> Any:
        if request.shapes_only:
            refusal = refusal_on_shapes_alone(functools.partial(self._built, request.changes))
            self._errors.clear()
            return refusal
        if (key := repr(request.changes)) not in self._models:
            model, _ = self._built(request.changes)
            held = inventory(model, turn_dropout_off(model))
            self._models[key] = model.cuda(), held
        model, held = self._models[key]
        if request.template is None:
            return held, self._has_host_code
        if (key := repr(request)) not in self._functions:
            forward = functools.partial(_forward, model, request)
            flat: Callable[..., Any] = FlatForward(forward, request.template, OutputTree())
            flat = flat if request.wrt is None else Autograd(flat, request.wrt)
            device = TorchDevice(torch.device("cuda"), requires_grad=False)
            self._functions[key] = Crossing(flat, device)
        return self._functions[key](*arrays, **scalars)

    def _built(self, changes: Changes) -> tuple[Any, Callable[[], Any]]:
        """Its model, and the problem's get_inputs.

        As in KernelBench, the solution sees the problem's names. But it gets a copy of them.
        """
        problem = execute(self._problem, changes, {"__name__": "problem"})
        module = sys.modules["solution"] = ModuleType("solution")
        vars(module).update(problem, __name__="solution", __file__=self._solution.path)
        execute(self._solution, changes, vars(module))
        if "ModelNew" not in vars(module):
            raise blame.fault("build", "it defines no ModelNew")
        return constructed(problem, module.ModelNew), problem["get_inputs"]

    def _prepare_process(self) -> None:
        self._context = contextlib.ExitStack()  # never closed: the process ends with the check
        # A folder of its own, since solutions that are judged at once may use one extension name.
        folder = cache_entry("judge", [self._solution.text])
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        os.environ["TORCH_EXTENSIONS_DIR"] = str(folder)
        copy = folder / "solution.py"  # Triton reads a kernel's text from its file
        write_atomically(copy, self._solution.text.encode())
        self._solution = Source(str(copy), self._solution.text)
        sys.stdout = sys.stderr = silence = open(os.devnull, "r+")  # noqa: PTH123, SIM115
        for descriptor in range(3):
            os.dup2(silence.fileno(), descriptor)
        _limit_memory(self._options.memory)
        torch.set_num_threads(1)
        torch.backends.cudnn.allow_tf32 = False  # or the part left to torch would be imprecise
        if self._emulated:
            self._context.enter_context(emulated_cuda())
            self._watch_launches()
        self._watch_builds()

    def _watch_launches(self) -> None:
        def watched(launch: Callable[..., None]) -> Callable[..., None]:
            def run(*arguments: Any) -> None:
                try:
                    if self._launches:
                        launch(*arguments)
                except Exception as error:
                    # The driver would refuse such a launch, and leave the output unwritten.
                    refused = type(error) is ValueError and blame.fault("launch", str(error))
                    is_limit = not refused and (
                        not isinstance(error, Finding)
                        or (error.kind == "too_many_steps" and self._effort.refuses_more)
                    )
                    self._errors.append(
                        refused or (UnsupportedError(str(error)) if is_limit else error)
                    )
                    raise

            return run

        def limited(kernel: Any, launch: Any, arguments: Any, checks: worker.Checks) -> Any:
            checks = checks._replace(most_steps=self._effort.most_steps)
            return unlimited(kernel, launch, arguments, checks)

        unlimited, worker.run = worker.run, limited
        vars(RUNTIME)["launch"] = watched(RUNTIME.launch)
        if importlib.util.find_spec("triton"):
            from optest.emulator.host.triton_driver import _Launcher

            _Launcher.__call__ = watched(_Launcher.__call__)  # type: ignore[method-assign]

    def _watch_builds(self) -> None:
        build = cpp_extension._jit_compile

        def watched(*arguments: Any, **keywords: Any) -> Any:
            given = _BUILD_SIGNATURE.bind(*arguments, **keywords).arguments
            self._has_host_code |= not any(str(x).endswith(".cu") for x in given["sources"])
            try:
                return build(*arguments, **keywords)
            except Exception as error:
                self._errors.append(blame.build_blamed(error, given, self._options.timeout * 0.75))
                raise

        cpp_extension._jit_compile = watched


_BUILD_SIGNATURE = inspect.signature(cpp_extension._jit_compile)


def _forward(model: Any, request: Request, /, *inputs: Any, **keywords: Any) -> Any:
    state = unpacked(keywords.get(STATE_KEYWORD, {}), request.packing)
    own = dict(model.named_parameters())
    parameters = {}
    for ours, (theirs, axes) in request.pairs.items():
        tensor = state[ours]
        if list(axes) != sorted(axes):
            tensor = tensor.permute(axes).contiguous()
        tensor = tensor.reshape(own[theirs].shape).to(own[theirs].dtype)
        # A Parameter would be cut off from the graph that leads to its gradient.
        parameters[theirs] = torch.nn.Parameter(tensor) if request.wrt is None else tensor
    returned = torch.func.functional_call(model, parameters, inputs)
    torch.cuda.synchronize()
    for result in tree_leaves(returned):
        # A subclass could put its work off until it is read.
        if result is not None and type(result) not in (torch.Tensor, torch.nn.Parameter):
            raise blame.fault("values", f"it returned a {type(result).__name__}, not a tensor")
    return returned


def _limit_memory(gibibytes: float) -> None:
    """Beyond what the process has mapped already, which a fork inherits from a large parent."""
    pages = int(Path("/proc/self/statm").read_text().split()[5])
    limit = pages * resource.getpagesize() + int(gibibytes * 2**30)
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if hard == resource.RLIM_INFINITY or limit < hard:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
