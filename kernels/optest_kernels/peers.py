"""Drives the libraries that benchmarks and peer tests compare with. No kernel imports this."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .core.cases import Peer
from .core.dtypes import BFLOAT16, Array, DType, as_dtype, carrier

OnnxCall = Callable[..., Callable[[], Array]]  # onnx_call or openvino_call

_ONNX_OPSET = 22
_ONNX_IR_VERSION = 10  # the one that goes with that opset


def to_torch(array: Array) -> Any:
    """A tensor on the same memory as a NumPy or CuPy array."""
    import torch

    convert = torch.from_numpy if isinstance(array, np.ndarray) else torch.from_dlpack
    if carrier(array.dtype) != array.dtype:
        return convert(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return convert(array)


def to_numpy(result: Any) -> np.ndarray[Any, Any]:
    """A peer's result as a NumPy array."""
    if not hasattr(result, "detach"):
        return np.asarray(result)
    import torch

    tensor = result.detach().cpu()
    dtype = as_dtype(str(tensor.dtype).removeprefix("torch."))
    return np.asarray(tensor.view(getattr(torch, carrier(dtype).name)).numpy().view(dtype))


def onnx_peers(make: Callable[..., Callable[[], Any]]) -> dict[str, Peer]:
    """A peer for each library that runs ONNX, from `make(call, *inputs, **attributes)`."""
    return {"onnxruntime": partial(make, onnx_call), "openvino": partial(make, openvino_call)}


def onnx_call(
    op_type: str,
    inputs: Sequence[Array],
    *,
    constants: Sequence[Array] = (),
    attrs: Mapping[str, Any] | None = None,
    out: Array | None = None,
) -> Callable[[], Array]:
    """One ONNX node on ONNX Runtime; it writes to `out` if given."""
    if any(x.dtype == BFLOAT16 for x in inputs):
        raise NotImplementedError("ONNX Runtime takes no bfloat16 NumPy arrays")
    graph = _one_node(op_type, inputs, constants, attrs)
    feed = {declared.name: x for declared, x in zip(graph.input, inputs, strict=True)}
    session = onnx_session(graph)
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


def openvino_call(
    op_type: str,
    inputs: Sequence[Array],
    *,
    constants: Sequence[Array] = (),
    attrs: Mapping[str, Any] | None = None,
    out: Array | None = None,
) -> Callable[[], Array]:
    """The same on OpenVINO."""
    run = openvino_function(_one_node(op_type, inputs, constants, attrs), inputs[0].dtype)
    return lambda: run(*inputs, out=out)


def onnx_session(graph: Any) -> Any:
    """An ONNX Runtime session with as many threads as our kernels have."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to its makers
    import numba
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = numba.get_num_threads()
    options.log_severity_level = 3  # errors only
    try:
        return onnxruntime.InferenceSession(_serialized(graph), options, ["CPUExecutionProvider"])
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise NotImplementedError(str(error)) from error


def openvino_function(graph: Any, dtype: DType) -> Callable[..., Array]:
    """An ONNX graph of one output on OpenVINO, with as many threads as our kernels have.

    It computes in bfloat16 if that is `dtype`, and otherwise in float32.
    """
    # Importing OpenVINO reports to its makers, unless this package is absent.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import numba
    import openvino

    core, settings = (
        openvino.Core(),
        {
            "INFERENCE_NUM_THREADS": numba.get_num_threads(),
            "INFERENCE_PRECISION_HINT": "bf16" if dtype == BFLOAT16 else "f32",
            "PERFORMANCE_HINT": "LATENCY",
        },
    )
    model = core.compile_model(core.read_model(_serialized(graph)), "CPU", settings)
    request, kind = model.create_infer_request(), model.output().element_type
    shape, own = (
        (*model.output().shape,),
        BFLOAT16 if kind == openvino.Type.bf16 else kind.to_dtype(),
    )

    def tensor(x: Array) -> Any:
        if x.dtype == BFLOAT16:
            return openvino.Tensor(x.view(np.uint16), openvino.Shape(x.shape), openvino.Type.bf16)
        return openvino.Tensor(x, shared_memory=True)

    def run(*inputs: Array, out: Array | None = None) -> Array:
        out = np.empty(shape, own) if out is None else out
        request.set_output_tensor(tensor(out))
        request.infer([*map(tensor, inputs)], share_inputs=True, share_outputs=True)
        return out

    return run


def _one_node(op_type: str, inputs: Sequence[Array], constants: Sequence[Array], attrs: Any) -> Any:
    from onnx import ValueInfoProto, helper, numpy_helper

    fixed = [numpy_helper.from_array(x, f"constant{i}") for i, x in enumerate(constants)]
    declared = [
        helper.make_tensor_value_info(
            f"input{i}", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for i, x in enumerate(inputs)
    ]
    node = helper.make_node(op_type, [x.name for x in (*declared, *fixed)], ["out"], **attrs or {})
    return helper.make_graph([node], op_type, declared, [ValueInfoProto(name="out")], fixed)


def _serialized(graph: Any) -> Any:
    from onnx import helper

    opset = [helper.make_opsetid("", _ONNX_OPSET)]
    model = helper.make_model(graph, opset_imports=opset, ir_version=_ONNX_IR_VERSION)
    return model.SerializeToString()
