"""torch's CUDA device, played by CPU tensors.

A tensor is on the device if its storage is in a set kept here. A torch function mode sees every
call: it sends a call for "cuda" to the CPU, and adds the results to the set, as it does those of
any call with an argument on the device. torch's own Python code is told the truth, so that it
takes no path that needs a real GPU.

The mode cannot see what C++ makes, or what was made before the block. So a tensor outside that set
is refused as the host's only if it is in a second set: of those seen to be made on the host.
"""

import contextlib
import ctypes
import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import _device_constructors
from torch.utils._pytree import tree_leaves

from ..executable import POISON, SHARED_LIMIT
from . import device, precision

CUDA = torch.device("cuda", 0)

_T = torch.Tensor
_PROPERTIES = {  # what each says of a tensor on the device
    _T.device.__get__: CUDA,
    _T.is_cuda.__get__: True,
    _T.is_cpu.__get__: False,
    _T.get_device: 0,
}
_ONLY_NAME_DEVICES = (torch.device, torch._C._nn._parse_to)
_MOVES = (_T.to, _T.type, _T.type_as, torch.as_tensor, torch.asarray)  # they copy if they must
_UNINITIALIZED = (
    torch.empty,
    torch.empty_like,
    torch.empty_strided,
    _T.new_empty,
    _T.new_empty_strided,
)

# Beside the elementwise operators, these refuse a mix of devices. Others, such as indexing and
# copying, take one or are not checked.
_NEED_ONE_DEVICE = (
    *("matmul", "mm", "bmm", "mv", "dot", "addmm", "baddbmm", "linear", "einsum"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
    *(f"{kind}_norm" for kind in ("batch", "group", "instance", "layer", "rms")),
    *("scaled_dot_product_attention", "cross_entropy", "nll_loss", "mse_loss"),
    *("cat", "stack", "embedding", "gather", "scatter", "index_select", "equal", "allclose"),
)


class EmulatedDevice(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._storages: weakref.WeakSet[Any] = weakref.WeakSet()
        self._host_storages: weakref.WeakSet[Any] = weakref.WeakSet()
        self._in_backward = False

    def holds(self, tensor: Any) -> bool:
        # The autograd engine makes tensors in C++, where no mode sees them.
        return self._in_backward or _storage(tensor) in self._storages

    def is_on_host(self, tensor: Any) -> bool:
        return _storage(tensor) in self._host_storages

    def memory(self) -> list[np.ndarray[Any, Any]]:
        return [_bytes_of(each) for each in self._storages if each.device.type == "cpu"]

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = _with_default_device(function, kwargs or {})
        if function in _PROPERTIES and self.holds(args[0]) and not _is_torch(sys._getframe(1)):
            return _PROPERTIES[function]
        if function in _ONLY_NAME_DEVICES:
            return function(*args, **kwargs)
        if function is _T.type and len(args) == 1 and not kwargs and self.holds(args[0]):
            return function(*args).replace("torch.", "torch.cuda.")
        if function in (_T.cuda, _T.cpu):
            where = CUDA if function is _T.cuda else "cpu"
            layout = kwargs.get("memory_format", torch.preserve_format)
            function, args, kwargs = _T.to, (args[0], where), {"memory_format": layout}
        to_device, args, kwargs = self._destination(function, args, kwargs)
        given = _tensors((args, kwargs))
        known = {_storage(tensor) for tensor in given}  # an update in place moves nothing
        on_host = [storage in self._host_storages for storage in known]
        if any(storage in self._storages for storage in known):
            name = getattr(function, "__name__", "").partition(".")[0].strip("_")
            if any(on_host):
                self._refuse_a_mix(name, given)
            args = precision.as_multiplied(name, args)
        result = function(*args, **kwargs)
        if function in _MOVES and to_device not in (None, self.holds(result)):
            result = result.clone()
        made = {_storage(tensor) for tensor in _tensors(result)} - known - {None}
        if to_device or (to_device is None and any(map(self.holds, given))):
            self._storages.update(made)
            if function in _UNINITIALIZED and (storage := _storage(result)) is not None:
                storage.fill_(1 if result.dtype == torch.bool else POISON)
        # torch's machinery names the CPU where it means the device.
        elif (to_device is False or all(on_host)) and not _is_torch(sys._getframe(1)):
            self._host_storages.update(each for each in made if each not in self._storages)
        return result

    def _refuse_a_mix(self, name: str, given: list[Any]) -> None:
        """As on a GPU, a host tensor with no dimensions counts as a number."""
        on_host = filter(self.is_on_host, given)
        if _needs_one_device(name) and any(x.dim() and x.numel() for x in on_host):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices,"
                f" cuda:0 and cpu! (in {name}, on the emulated GPU)"
            )

    def _destination(self, function: Any, args: Any, kwargs: Any) -> tuple[bool | None, Any, Any]:
        """Whether the call asks for the device, if it names a place, and the call to make."""
        named = kwargs.get("device")
        if _is_cuda(named):
            return True, args, kwargs | {"device": "cpu"}
        if function is _T.type and len(args) > 1 and isinstance(args[1], str):
            return "cuda" in args[1], (args[0], args[1].replace("cuda.", ""), *args[2:]), kwargs
        if function in (_T.to, _T.type_as) and len(args) > 1:
            if isinstance(args[1], _T):
                return self.holds(args[1]), args, kwargs
            if _is_cuda(args[1]):
                return True, (args[0], "cpu", *args[2:]), kwargs
            named = args[1] if isinstance(args[1], str | torch.device) else named
        return (None if named is None else False), args, kwargs

    def in_this_thread(self) -> contextlib.AbstractContextManager[Any]:
        """torch keeps a stack of modes for each thread, and this one must be on it only once."""
        return contextlib.nullcontext() if self in _get_current_function_mode_stack() else self

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        patches = [
            *(_for_users(name, stand_in) for name, stand_in in _CUDA_FUNCTIONS.items()),
            mock.patch.object(torch.autograd, "_engine_run_backward", self._backward()),
            precision.autocast_on_the_cpu(),
            mock.patch.object(torch.cuda, "Stream", _Stream),
            mock.patch.object(torch.cuda, "device", _DeviceGuard),
        ]
        with contextlib.ExitStack() as stack:
            for patch in patches:
                stack.enter_context(patch)
            yield

    def _backward(self) -> Callable[..., Any]:
        """A mode is off while it handles a call, and so would be off in every custom backward."""
        run = torch.autograd._engine_run_backward

        def run_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
            on_device = any(map(self.holds, _tensors(outputs)))
            with self.in_this_thread(), mock.patch.object(self, "_in_backward", on_device):
                return run(outputs, *args, **kwargs)

        return run_backward


def is_on_host(tensor: Any) -> bool:
    """Whether a GPU's kernel could certainly not reach the tensor."""
    return any(mode.is_on_host(tensor) for mode in _active())


def device_memory() -> list[np.ndarray[Any, Any]]:
    """The bytes of every tensor on the device."""
    return [array for mode in _active() for array in mode.memory()]


def _active() -> list[EmulatedDevice]:
    return [mode for mode in _get_current_function_mode_stack() if isinstance(mode, EmulatedDevice)]


@functools.cache
def _needs_one_device(name: str) -> bool:
    operator: Any = getattr(torch.ops.aten, name, None)
    overloads = operator.overloads() if hasattr(operator, "overloads") else ()
    is_elementwise = any(torch.Tag.pointwise in getattr(operator, x).tags for x in overloads)
    return name in _NEED_ONE_DEVICE or (is_elementwise and name != "copy")


def _with_default_device(function: Any, kwargs: Any) -> Any:
    """torch would apply its default device after every other mode, which is too late."""
    default = torch.utils._device.CURRENT_DEVICE
    if default and kwargs.get("device") is None and function in _device_constructors():
        return kwargs | {"device": default}
    return kwargs


def _storage(tensor: Any) -> Any:
    with torch._C.DisableTorchFunction(), contextlib.suppress(RuntimeError):
        return tensor.untyped_storage()
    return None  # a sparse tensor has none, and never counts as on the device


def _bytes_of(storage: Any) -> np.ndarray[Any, Any]:
    """Not through `numpy()`, after which torch would refuse to resize the storage."""
    memory = (ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr())
    vars(memory)["owner"] = storage
    return np.asarray(memory).view("V1")


def _tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, _T)]


def _is_cuda(name: object) -> bool:
    """A bare number is a GPU's too."""
    return type(name) is int or (isinstance(name, str | torch.device) and "cuda" in str(name))


def _is_torch(caller: FrameType) -> bool:
    """Whether the caller is torch's machinery. Its layers behave as users' code does."""
    while caller.f_globals.get("__name__") == "torch._ops" and caller.f_back:  # only a go-between
        caller = caller.f_back
    module = f"{caller.f_globals.get('__name__')}."
    return module.startswith("torch.") and not module.startswith("torch.nn.")


def _for_users(name: str, stand_in: Callable[..., Any]) -> Any:
    real = getattr(torch.cuda, name)

    def choose(*args: Any, **kwargs: Any) -> Any:
        return (real if _is_torch(sys._getframe(1)) else stand_in)(*args, **kwargs)

    return mock.patch.object(torch.cuda, name, choose)


class _Stream(torch.cpu.Stream):  # type: ignore[misc]
    """Launches run at once, so no stream ever has anything to wait for."""

    cuda_stream = 0

    def __init__(self, device: object = None, priority: int = 0, **kwargs: Any) -> None:
        super().__init__(priority)

    def synchronize(self) -> None:
        pass


class _DeviceGuard(contextlib.nullcontext[None]):
    def __init__(self, device: object) -> None:
        super().__init__()


def _returning(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


_CUDA_FUNCTIONS = {
    "is_available": _returning(True),
    "is_bf16_supported": _returning(True),
    "device_count": _returning(1),
    "current_device": _returning(0),
    "set_device": _returning(None),
    "synchronize": _returning(None),
    "get_device_name": _returning(device.NAME),
    "get_device_capability": _returning(device.CAPABILITY),
    "get_device_properties": _returning(
        SimpleNamespace(
            name=device.NAME,
            major=device.CAPABILITY[0],
            minor=device.CAPABILITY[1],
            multi_processor_count=device.MULTIPROCESSORS,
            total_memory=device.MEMORY_BYTES,
            warp_size=device.WARP_SIZE,
            max_threads_per_multi_processor=device.THREADS_PER_MULTIPROCESSOR,
            regs_per_multiprocessor=device.REGISTERS,
            shared_memory_per_block_optin=SHARED_LIMIT,
        )
    ),
    "current_stream": _returning(_Stream()),
    "default_stream": _returning(_Stream()),
    "stream": _returning(contextlib.nullcontext()),
}
