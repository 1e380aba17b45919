"""torch tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from optest_kernels.core.dtypes import BFLOAT16, E8M0, FLOAT8S, Array, Shape, carrier

from .buffers import ALIGNMENT
from .library import REQUIRES_GRAD, Library
from .torch_references import reference_mode

# torch does not know ml_dtypes, so these cross as bits. An older torch lacks some of them.
_AS_BITS = {
    getattr(torch, dtype.name): dtype
    for dtype in (BFLOAT16, *FLOAT8S, E8M0)
    if hasattr(torch, dtype.name)
}
_FLOAT4_PAIRS = "float4_e2m1fn_x2"  # two to a byte; the host holds them as uint8


class TorchDevice(Library):
    def __init__(self, device: Any, *, requires_grad: bool, flavour: str = "") -> None:
        self.name, self.device, self.requires_grad = device.type, device, requires_grad
        self.flavour = flavour
        if self.name == "cuda" and _memory_kind(device) == "cpu":
            self.name = "cuda_emulated"  # inside emulated_cuda(), where the memory is the CPU's

    def detached(self) -> Library:
        return TorchDevice(self.device, requires_grad=False)

    def owns(self, array: object) -> bool:
        return isinstance(array, torch.Tensor)

    def to_device(self, array: np.ndarray[Any, Any]) -> Array:
        if carrier(array.dtype) == array.dtype:
            tensor = torch.from_numpy(array)
        elif array.dtype in _AS_BITS.values():
            bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
            tensor = bits.view(getattr(torch, array.dtype.name))
        else:
            raise TypeError(f"torch has no tensors of {array.dtype}; hold such codes in uint8")
        # A GPU's allocator aligns as we promise to, but the CPU's only to 64 bytes.
        size = tensor.element_size()
        memory = tensor.new_empty(tensor.numel() + ALIGNMENT // size, device=self.device)
        start = -memory.data_ptr() % ALIGNMENT // size
        copy = memory[start : start + tensor.numel()].view(tensor.shape).copy_(tensor)
        if self.flavour:
            copy = copy.view(getattr(torch, self.flavour))
        return self._leaf(copy.detach())

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        array = array.to_dense() if array.is_sparse else array  # an embedding's gradient may be
        dtype = np.dtype(np.uint8) if _flavour(array) else _AS_BITS.get(array.dtype)
        if dtype is not None:
            bits = array.detach().resolve_neg().view(getattr(torch, f"int{8 * dtype.itemsize}"))
            return np.asarray(bits.numpy(force=True).view(dtype))
        return np.asarray(array.numpy(force=True))

    def view(self, memory: Array, offset: int, shape: Shape, steps: Shape) -> Array | None:
        if min(steps, default=0) < 0:
            return None
        return self._leaf(
            memory.detach().as_strided(shape, steps, memory.storage_offset() + offset)
        )

    def copy(self, source: Array, target: Array) -> None:
        target.detach().copy_(source.detach())

    def is_floating(self, array: Array) -> bool:
        return bool(array.is_floating_point())

    def steps(self, array: Array) -> Shape | None:
        return tuple(array.stride())

    def as_reference(self, function: Callable[..., Any], widen: bool) -> Callable[..., Any]:
        return reference_mode(self.device, widen=widen)(function)

    def pull_back(
        self, function: Callable[..., Any], primals: Sequence[Array], seeds: Sequence[Array]
    ) -> tuple[Array, ...]:
        if torch.is_inference_mode_enabled():
            raise ValueError("optest.autograd cannot differentiate inside torch.inference_mode()")
        leaves = [x.detach().requires_grad_() for x in primals]
        with torch.enable_grad():
            pairs = zip(function(*leaves), seeds, strict=True)
        # An output that was cut from the graph adds nothing, and the check then says so.
        tracked = [(y, seed.to(y.dtype)) for y, seed in pairs if y.requires_grad]
        if not tracked:
            return tuple(map(torch.zeros_like, leaves))
        outputs, weights = zip(*tracked, strict=True)
        return tuple(torch.autograd.grad(outputs, leaves, weights, materialize_grads=True))

    def _leaf(self, tensor: Array) -> Array:
        """Tensors require a gradient where the user's input did."""
        return tensor.requires_grad_(self.requires_grad and tensor.is_floating_point())


def _memory_kind(device: Any) -> str:
    return str(torch.empty(0, device=device).untyped_storage().device.type)


def _flavour(tensor: Array) -> str:
    return _FLOAT4_PAIRS if tensor.dtype is getattr(torch, _FLOAT4_PAIRS, None) else ""


def of(tensor: Array) -> TorchDevice:
    return TorchDevice(tensor.device, requires_grad=tensor.requires_grad, flavour=_flavour(tensor))


def named(kind: str) -> TorchDevice:
    name, _, flavour = kind.removesuffix(f" {REQUIRES_GRAD}").partition(" ")
    device = torch.device(name.removesuffix("_emulated"))
    return TorchDevice(device, requires_grad=kind.endswith(REQUIRES_GRAD), flavour=flavour)
