"""A problem at some sizes: its model, and draws of its inputs and parameters."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from optest.frontends.function import FunctionCall
from optest.frontends.signature import STATE_KEYWORD
from optest.model.rounding import NDArray
from optest.model.wrappers import Fixed
from optest.running.modules import ReferenceModule, copied
from optest_kernels.core.contract import Contract

from .pairing import Inventory
from .record import CannotJudge
from .sources import Changes, Source, execute

Packing: TypeAlias = Mapping[str, tuple[int, ...]]  # the shapes of parameters, by name and in order

_PACKED = "all parameters"
# KernelBench sets it before each constructor, and shares weights no other way.
CONSTRUCTION_SEED = 42
_MOST_SEEDS, _ENOUGH_VALUES = 64, 2**22  # for the distributions from which parameters start
_SPREAD = 0.5  # of the draws for a parameter that starts as a constant, relative to 1 or to that
# A probe makes a call for each array that it changes. So the parameters of a whole network, like
# one that is very large, are moved from their initial values but not probed.
_MOST_PROBED_PARAMETERS, _LARGEST_PROBED_PARAMETER = 8, 2**16
# Other shapes stay within twice these, or twice the problem's, since emulating them is slow.
_LONGEST_AXIS, _MOST_ELEMENTS = 2**12, 2**16
_DRAWS = {"rand": torch.randn, "rand_like": torch.randn_like}  # and their signed counterparts
_AFFINE = {"add", "sub", "rsub", "mul", "div", "truediv", "radd", "rmul", "neg"}
_CASTS = {"to", "float", "double", "half", "bfloat16", "contiguous", "clone", "requires_grad"}


class Draw(NamedTuple):
    signed: bool  # the inputs come from `randn` in place of `rand`
    kept: Collection[str]  # the parameters that are not moved from their initial values
    keeps_signs: bool = False  # as a variance must


class OnDevice(TorchFunctionMode):  # type: ignore[misc]
    """Keeps on one device the tensors that a problem's code would send to a GPU."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.Tensor.cuda:
            return args[0]
        if function is torch.Tensor.item and args[0].is_meta:
            return 0  # it has no value, and such a number seldom decides a shape
        kwargs = dict(kwargs or {})
        if kwargs.get("device") is not None:
            kwargs["device"] = self._device
        if function is torch.Tensor.to:
            args = [self._device if isinstance(x, str | torch.device) else x for x in args]
        return function(*args, **kwargs)


class _Drawing(TorchFunctionMode):  # type: ignore[misc]
    """Watches `get_inputs` for tensors that are plain noise, in which any values would do.

    Any other may have a structure that the solution can rely on, as a triangular matrix has. So
    signs come from replacing `rand` with `randn`, which keeps that structure.
    """

    def __init__(self, *, signed: bool) -> None:
        super().__init__()
        self._signed = signed
        self._noise: dict[int, Any] = {}  # by identity

    def is_noise(self, tensor: Any) -> bool:
        return id(tensor) in self._noise

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        spelt = getattr(function, "__name__", "")
        name = spelt.strip("_")
        result = (_DRAWS.get(name, function) if self._signed else function)(*args, **kwargs or {})
        arrays = [x for x in args if isinstance(x, torch.Tensor) and x.ndim]
        keeps_noise = name in _AFFINE | _CASTS and len(arrays) == 1 and self.is_noise(arrays[0])
        if keeps_noise or name in ("rand", "randn", "rand_like", "randn_like"):
            self._noise[id(result)] = result
        elif arrays and (name == "setitem" or spelt == f"{name}_"):  # changed in place
            self._noise.pop(id(arrays[0]), None)
        return result


def constructed(
    namespace: Mapping[str, Any], model_class: Any, seed: int = CONSTRUCTION_SEED
) -> Any:
    torch.manual_seed(seed)
    arguments = namespace["get_init_inputs"]()
    torch.manual_seed(seed)
    return model_class(*arguments)


def inventory(model: Any, dropouts: int) -> Inventory:
    values = {k: x.detach().double().numpy(force=True) for k, x in model.named_parameters()}
    # Its buffers, and the tensors that it keeps as plain attributes.
    kept = tree_leaves([vars(layer) for layer in model.modules()])
    return Inventory(values, sum(type(each) is torch.Tensor for each in kept), dropouts)


def draws_of_parameters(namespace: Mapping[str, Any], model_class: Any) -> dict[str, NDArray]:
    """Each one's initial values under many seeds, so that a small one shows its distribution."""
    draws: list[Mapping[str, NDArray]] = []
    values = 0
    while len(draws) < _MOST_SEEDS and values < _ENOUGH_VALUES:
        draws.append(inventory(constructed(namespace, model_class, len(draws)), 0).parameters)
        values += sum(x.size for x in draws[-1].values())
    return {name: np.stack([each[name] for each in draws]) for name in draws[0]}


def turn_dropout_off(model: Any) -> int:
    """Returns the number of layers in which it was on."""
    count = 0
    for layer in model.modules():
        name = "p" if isinstance(layer, torch.nn.modules.dropout._DropoutNd) else "dropout"
        if isinstance(rate := getattr(layer, name, None), float) and rate:
            setattr(layer, name, 0.0)
            count += 1
    return count


class Problem:
    def __init__(self, source: Source, changes: Changes) -> None:
        self.changes = changes
        with OnDevice("cpu"):
            self._namespace = execute(source, changes, {"__name__": "problem"})
            self.model = constructed(self._namespace, self._namespace["Model"])
        self.dropouts = turn_dropout_off(self.model)
        self.parameters = {name: x.detach() for name, x in self.model.named_parameters()}
        self._is_network = len(self.parameters) > _MOST_PROBED_PARAMETERS
        self.unprobed = [
            name
            for name, x in self.parameters.items()
            if self._is_network or x.numel() > _LARGEST_PROBED_PARAMETER
        ]

    def draws_of_parameters(self) -> dict[str, NDArray]:
        with OnDevice("cpu"):
            return draws_of_parameters(self._namespace, self._namespace["Model"])

    def call(self, seed: int, *, draw: Draw, backward: bool) -> FunctionCall | None:
        """None if the problem refuses this draw, or its answer is not finite."""
        signed, kept, keeps_signs = draw
        torch.manual_seed(seed)
        with OnDevice("cpu"), _Drawing(signed=signed) as drawing:
            inputs = list(self._namespace["get_inputs"]())
        state = {k: x if k in kept else _moved(x, keeps_signs) for k, x in self.parameters.items()}
        contract = self._rehearsed(inputs, state)
        if contract is None:
            return None

        def with_role(x: Any) -> Any:
            return x if drawing.is_noise(x) or not x.is_floating_point() else Fixed(x)

        trained = dict(self.model.named_parameters())
        fixed = {*kept, *(() if backward else self.unprobed)}
        wrapped = {
            name: Fixed(x) if name in fixed else x.requires_grad_(trained[name].requires_grad)
            for name, x in state.items()
        }
        if layout := self.packing(backward=backward):
            packed = torch.cat([state[name].ravel() for name in layout])
            wrapped = {k: x for k, x in wrapped.items() if k not in layout}
            wrapped[_PACKED] = Fixed(packed)
        module = ReferenceModule(self.model, STATE_KEYWORD, {name: name for name in state})
        reference = OnDevice("cpu")

        longest, most = map(max, _extents(inputs), (_LONGEST_AXIS, _MOST_ELEMENTS))

        def answer(*inputs: Any, **keywords: Any) -> Any:
            axis, elements = _extents(inputs)
            if axis > 2 * longest or elements > 2 * most:
                raise ValueError("too large")  # so the search of shapes leaves it out
            keywords[STATE_KEYWORD] = unpacked(keywords.get(STATE_KEYWORD, {}), layout)
            with reference:
                return module(*inputs, **keywords)

        # The kernel is in another process, so the reference holds its place in the Case.
        arguments = tree_map_only(torch.Tensor, with_role, inputs)
        return FunctionCall(answer, answer, arguments, {STATE_KEYWORD: wrapped}, contract, seed)

    def packing(self, *, backward: bool) -> Packing:
        """The parameters that travel as one array. A tolerance is measured input by input, which
        for a network's hundreds would take thousands of calls."""
        if backward or not self._is_network:
            return {}
        return {k: tuple(x.shape) for k, x in self.parameters.items() if x.dtype == torch.float32}

    def _rehearsed(self, inputs: list[Any], state: dict[str, Any]) -> Contract | None:
        """Two calls of the model show its dtypes, which inputs it overwrites, and if it repeats."""
        model, answers = copied(self.model, torch.clone), []
        for _ in range(2):
            copies = tree_map_only(torch.Tensor, torch.clone, inputs)
            try:
                with torch.no_grad(), OnDevice("cpu"):
                    answer = torch.func.functional_call(model, state, tuple(copies))
            except (RuntimeError, ValueError, AssertionError):  # as a loss does outside its domain
                return None
            answers.append([x.clone() for x in tree_leaves(answer) if x is not None])
        if not all(x.isfinite().all() for x in answers[0]):
            return None
        if not all(map(torch.equal, *answers)):
            raise CannotJudge(
                "problem", "the problem draws random numbers, or keeps state between calls"
            )
        clobbers = tuple(
            position
            for position, (x, copy) in enumerate(zip(inputs, copies, strict=True))
            if isinstance(x, torch.Tensor) and not torch.equal(x, copy)
        )
        dtypes = [str(x.dtype).removeprefix("torch.") for x in answers[0]]
        contract = Contract.of(out_dtype=dtypes if dtypes[1:] else dtypes[0])
        return dataclasses.replace(contract, clobbers=clobbers)


def unpacked(state: Mapping[str, Any], packing: Packing) -> dict[str, Any]:
    """Each part is a copy, so that it has its own bounds and alignment."""
    parts = state[_PACKED].split([math.prod(x) for x in packing.values()]) if packing else ()
    own = {name: x.view(packing[name]).clone() for name, x in zip(packing, parts, strict=True)}
    return {name: x for name, x in state.items() if name != _PACKED} | own


def _extents(inputs: Any) -> tuple[int, int]:
    """The longest axis of any tensor, and the elements of all."""
    tensors = [x for x in tree_leaves(inputs) if isinstance(x, torch.Tensor)]
    return max((n for x in tensors for n in x.shape), default=0), sum(x.numel() for x in tensors)


def _moved(parameter: Any, keeps_signs: bool) -> Any:
    if not (parameter.is_floating_point() and parameter.numel()):
        return parameter.clone()
    spread = parameter.std(correction=0) or _SPREAD * parameter.abs().max().clamp(min=1)
    moved = parameter + spread * torch.randn_like(parameter)
    return moved.copysign(parameter) if keeps_signs else moved
