"""torch tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from optest_kernels.core.dtypes import BFLOAT16, Array, Shape

from .buffers import ALIGNMENT
from .library import Library
from .torch_references import reference_mode


class TorchDevice(Library):
    def __init__(self, device: Any, *, requires_grad: bool) -> None:
        self.name, self.device, self.requires_grad = device.type, device, requires_grad
        if self.name == "cuda" and _memory_kind(device) == "cpu":
            self.name = "cuda_emulated"  # inside emulated_cuda(), where the memory is the CPU's

    def detached(self) -> Library:
        return TorchDevice(self.device, requires_grad=False)

    def owns(self, array: object) -> bool:
        return isinstance(array, torch.Tensor)

    def to_device(self, array: np.ndarray[Any, Any]) -> Array:
        if array.dtype == BFLOAT16:  # torch does not know ml_dtypes, so the bits cross
            tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(array)
        # A GPU's allocator aligns as we promise to, but the CPU's only to 64 bytes.
        size = tensor.element_size()
        memory = tensor.new_empty(tensor.numel() + ALIGNMENT // size, device=self.device)
        start = -memory.data_ptr() % ALIGNMENT // size
        copy = memory[start : start + tensor.numel()].view(tensor.shape).copy_(tensor)
        return self._leaf(copy.detach())

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        if array.dtype == torch.bfloat16:
            bits = array.detach().resolve_neg().view(torch.int16)
            return np.asarray(bits.numpy(force=True).view(BFLOAT16))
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


def of(tensor: Array) -> TorchDevice:
    return TorchDevice(tensor.device, requires_grad=tensor.requires_grad)


def named(kind: str) -> TorchDevice:
    return TorchDevice(torch.device(kind.removesuffix("_emulated")), requires_grad=False)
