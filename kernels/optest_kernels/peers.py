"""Drives the libraries that benchmarks and peer tests compare with. No kernel imports this."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .core.dtypes import BFLOAT16, Array

_ONNX_OPSET = 22
_ONNX_IR_VERSION = 10  # the one that goes with that opset


def to_torch(array: Array) -> Any:
    """A tensor on the same memory as a NumPy or CuPy array."""
    import torch

    convert = torch.from_numpy if isinstance(array, np.ndarray) else torch.from_dlpack
    if array.dtype == BFLOAT16:
        return convert(array.view(np.int16)).view(torch.bfloat16)
    return convert(array)


def to_numpy(result: Any) -> np.ndarray[Any, Any]:
    """A peer's result as a NumPy array."""
    if not hasattr(result, "detach"):
        return np.asarray(result)
    import torch

    tensor = result.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(BFLOAT16))
    return np.asarray(tensor.numpy())


def onnx_call(
    op_type: str,
    inputs: Sequence[Array],
    *,
    constants: Sequence[Array] = (),
    attrs: Mapping[str, Any] | None = None,
    out: Array | None = None,
) -> Callable[[], Array]:
    """One ONNX node on ONNX Runtime; it writes to `out` if given."""
    import onnx
    import onnxruntime
    from onnx import helper, numpy_helper

    if any(x.dtype == BFLOAT16 for x in inputs):
        raise NotImplementedError("ONNX Runtime takes no bfloat16 NumPy arrays")
    feed = {f"input{i}": x for i, x in enumerate(inputs)}
    fixed = [numpy_helper.from_array(x, f"constant{i}") for i, x in enumerate(constants)]
    node = helper.make_node(op_type, [*feed, *(x.name for x in fixed)], ["out"], **(attrs or {}))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    graph = helper.make_graph([node], op_type, declared, [onnx.ValueInfoProto(name="out")], fixed)
    try:
        session = onnx_session(graph)
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise NotImplementedError(str(error)) from error
    if out is None:
        return lambda: session.run(None, feed)[0]
    binding = session.io_binding()
    for name, x in feed.items():
        binding.bind_cpu_input(name, x)
    binding.bind_output("out", "cpu", 0, out.dtype.type, out.shape, out.ctypes.data)

    def run_into_out() -> Array:
        session.run_with_iobinding(binding)
        return out

    return run_into_out


def onnx_session(graph: Any) -> Any:
    """An ONNX Runtime session with as many threads as our kernels have."""
    import numba
    import onnxruntime
    from onnx import helper

    opset = [helper.make_opsetid("", _ONNX_OPSET)]
    model = helper.make_model(graph, opset_imports=opset, ir_version=_ONNX_IR_VERSION)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = numba.get_num_threads()
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
