"""The settings under which a torch reference runs: in float64, and away from the GPU's asserts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

_aten = torch.ops.aten
_DRAWS = {"rand", "randn", "rand_like", "randn_like"}
# Products check no values, and large ones are too slow for the host.
_PRODUCTS = {_aten.mm, _aten.bmm, _aten.addmm, _aten.baddbmm, _aten.convolution}
_LARGE = 2**18  # elements of an operand; a table of positions is smaller


@contextmanager
def reference_mode(device: Any, *, widen: bool) -> Iterator[None]:
    """With `widen`, whatever the reference asks to have in float32 is in float64."""
    with ExitStack() as stack:
        if device.type != "cpu":
            stack.enter_context(OnHost())
        if widen:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float64)
            stack.enter_context(InFloat64())
        yield


class InFloat64(TorchFunctionMode):  # type: ignore[misc]
    """Model code says x.float() to gain precision, which here would lose it. Casts to narrower
    formats stay as they are, since a reference makes those on purpose."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name, keywords = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "view" and isinstance(dtype := keywords.get("dtype", args[-1]), torch.dtype):
            # The bits that it wants to see are those of a float32.
            wants_single = args[0].dtype == torch.float64 and dtype.itemsize == 4
            return (args[0].float() if wants_single else args[0]).view(dtype)
        if name in _DRAWS and keywords.get("dtype") in (None, torch.float32):
            # One seed gives other numbers in float64, and the kernel draws them in float32.
            return func(*args, **keywords | {"dtype": torch.float32}).double()
        if name in ("__get__", "__set__"):  # attributes, such as .grad
            return func(*args, **keywords)
        # A tensor that is written to must stay the same tensor.
        writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        kept = 1 if writes else 0
        widened = {k: v if k == "out" else tree_map(_widened, v) for k, v in keywords.items()}
        func = torch.Tensor.double if func is torch.Tensor.float else func
        return func(*args[:kept], *tree_map(_widened, tuple(args[kept:])), **widened)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.double() if value.dtype == torch.float32 else value
    return torch.float64 if value is torch.float32 else value


class OnHost(TorchDispatchMode):  # type: ignore[misc]
    """Computes each of torch's operators on the host, though its tensors stay on their device.

    An operator that checks its values, as a loss or an index does, raises an ordinary error on the
    host. On a GPU it would trip an assert, and every later call in the process would fail.
    """

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        anchor = next((x for x in tensors if x.device.type != "cpu"), None)
        moves = func.is_view or "device" in kwargs or func.overloadpacket is _aten.copy_
        is_slow = func.overloadpacket in _PRODUCTS and max(x.numel() for x in tensors) >= _LARGE
        if anchor is None or func.namespace != "aten" or moves or is_slow:
            return func(*args, **kwargs)
        host_args, host_kwargs = tree_map_only(
            torch.Tensor, lambda x: x.to("cpu", copy=True), (args, kwargs)
        )
        try:
            result = func(*host_args, **{k: v for k, v in host_kwargs.items() if k != "generator"})
        except NotImplementedError:  # the operator exists for the device alone
            return func(*args, **kwargs)
        if func._schema.is_mutable or torch.Tag.nondeterministic_seeded in func.tags:
            return func(*args, **kwargs)  # that was a rehearsal: it needs the device's own state

        def returned(x: Any) -> Any:
            return anchor.new_empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(x)

        return tree_map_only(torch.Tensor, returned, result)
