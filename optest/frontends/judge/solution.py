"""The solution's side. A `Solution` is made in the parent, and only ever called in the child."""

import contextlib
import functools
import os
import resource
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import torch
from torch.utils._pytree import tree_leaves

from optest.emulator.host.block import emulated_cuda
from optest.emulator.host.torch_device import is_on_host
from optest.emulator.host.tuning import Tuning
from optest.files import write_atomically
from optest.frontends.signature import STATE_KEYWORD
from optest.running.autograd import Autograd
from optest.running.calling import FlatForward, OutputTree, Template
from optest.running.crossing import Crossing
from optest.running.modules import KernelModule
from optest.running.torch_arrays import TorchDevice
from optest_kernels.core.cuda_program import cache_entry
from optest_kernels.core.errors import UnsupportedError

from . import blame
from .dry_run import dry_run
from .pairing import Inventory, Pair
from .problem import (
    Packing,
    constructed,
    draws_of_parameters,
    inventory,
    turn_dropout_off,
    unpacked,
)
from .record import Options
from .sources import Changes, Source, execute
from .watching import StepLimit, Watch


@dataclass(frozen=True)
class Request:
    """What goes with each call. It is complete, since a child that crashed is replaced."""

    changes: Changes
    wants: Literal["answer", "inventory", "draws", "dry run", "configurations"] = "answer"
    template: Template | None = None
    pairs: Mapping[str, Pair] = field(default_factory=dict)  # by the problem's parameter
    wrt: tuple[int, ...] | None = None  # asks for gradients
    packing: Packing = field(default_factory=dict)
    launches: bool = True  # False skips every launch, to show whether any of them matters
    configuration: int = 0  # which of an autotuned kernel's runs in the emulator


class Solution:
    def __init__(self, problem: Source, solution: Source, options: Options, emulated: bool) -> None:
        self._problem, self._solution = problem, solution
        self._options, self._emulated = options, emulated
        self._context: contextlib.ExitStack | None = None
        self._tuning = Tuning()
        self._models: dict[str, tuple[Any, Inventory]] = {}  # by the changes
        self._functions: dict[str, Callable[..., Any]] = {}  # by the request
        self._watch = Watch(emulated=emulated, build_seconds=options.timeout * 0.75)
        if emulated:  # each forked child would otherwise spend seconds on what this imports
            with emulated_cuda():
                pass

    def __call__(self, request: Request, limit: StepLimit, /, *arrays: Any, **scalars: Any) -> Any:
        watch = self._watch
        watch.launches, watch.limit, watch.errors = request.launches, limit, []
        if self._context is None:
            try:
                self._context = self._prepare_process()
            except Exception as error:  # such as a full disk, which is not the solution's fault
                raise UnsupportedError(f"the judge could not set up: {error!r:.300}") from None
        self._tuning.turn = request.configuration
        try:
            with torch.no_grad():
                result = self._serve(request, arrays, scalars)
        except BaseException as error:
            raise blame.blamed([*watch.errors, error][0], emulated=self._emulated) from None
        if watch.errors:
            raise blame.blamed(watch.errors[0], emulated=self._emulated)
        return result

    def _serve(self, request: Request, arrays: Any, scalars: Mapping[str, Any]) -> Any:
        if request.wants == "dry run":
            outcome = dry_run(functools.partial(self._call_on_its_own_inputs, request.changes))
            self._watch.errors.clear()
            return outcome
        if request.wants == "configurations":
            return ["; ".join(sorted(each)) for each in self._tuning.known.values()]
        if request.wants == "draws":
            return draws_of_parameters(*self._loaded(request.changes))
        if (key := repr(request.changes)) not in self._models:
            model = constructed(*self._loaded(request.changes))
            held = inventory(model, turn_dropout_off(model))
            self._models[key] = model.cuda(), held
        model, held = self._models[key]
        if request.wants == "inventory":
            return held
        if (key := repr(request)) not in self._functions:
            assert request.template is not None
            names = {ours: pair.name for ours, pair in request.pairs.items()}
            module = KernelModule(model, STATE_KEYWORD, names)
            forward = functools.partial(_forward, module, dict(model.named_parameters()), request)
            flat: Callable[..., Any] = FlatForward(forward, request.template, OutputTree())
            flat = flat if request.wrt is None else Autograd(flat, request.wrt)
            device = TorchDevice(torch.device("cuda"), requires_grad=False)
            self._functions[key] = Crossing(flat, device)
        return self._functions[key](*arrays, **scalars)

    def _call_on_its_own_inputs(self, changes: Changes) -> None:
        problem, model_class = self._loaded(changes)
        constructed(problem, model_class)(*problem["get_inputs"]())

    def _loaded(self, changes: Changes) -> tuple[dict[str, Any], Any]:
        """The problem's names, and ModelNew.

        As in KernelBench, the solution sees the problem's names. But it gets a copy of them.
        """
        problem = execute(self._problem, changes, {"__name__": "problem"})
        module = sys.modules["solution"] = ModuleType("solution")
        vars(module).update(problem, __name__="solution", __file__=self._solution.path)
        execute(self._solution, changes, vars(module))
        if "ModelNew" not in vars(module):
            raise blame.fault("build", "it defines no ModelNew")
        return problem, module.ModelNew

    def _prepare_process(self) -> contextlib.ExitStack:
        context = contextlib.ExitStack()  # never closed: the process ends with the check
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
            self._tuning = context.enter_context(emulated_cuda())
        self._watch.install()
        return context


def _forward(
    module: KernelModule, own: Mapping[str, Any], request: Request, /, *inputs: Any, **keywords: Any
) -> Any:
    """`own` holds the solution's own parameters, for their shapes and dtypes."""
    state = unpacked(keywords.get(STATE_KEYWORD, {}), request.packing)
    parameters = {}
    for ours, (theirs, axes) in request.pairs.items():
        tensor = state[ours]
        if list(axes) != sorted(axes):
            tensor = tensor.permute(axes).contiguous()
        tensor = tensor.reshape(own[theirs].shape).to(own[theirs].dtype)
        # A Parameter would be cut off from the graph that leads to its gradient.
        parameters[ours] = torch.nn.Parameter(tensor) if request.wrt is None else tensor
    returned = module(*inputs, **{STATE_KEYWORD: parameters})
    torch.cuda.synchronize()
    for result in (each for each in tree_leaves(returned) if each is not None):
        # A subclass could put its work off until it is read.
        if type(result) not in (torch.Tensor, torch.nn.Parameter):
            raise blame.fault("values", f"it returned a {type(result).__name__}, not a tensor")
        if result.dim() and is_on_host(result):
            raise blame.fault("values", "it returned a tensor on the CPU")
    return returned


def _limit_memory(gibibytes: float) -> None:
    """Beyond what the process has mapped already, which a fork inherits from a large parent."""
    pages = int(Path("/proc/self/statm").read_text().split()[5])
    limit = pages * resource.getpagesize() + int(gibibytes * 2**30)
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if hard == resource.RLIM_INFINITY or limit < hard:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
