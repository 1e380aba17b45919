"""Runs a program: chooses the variants, and reuses activation buffers from call to call."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..backends.alignment import aligned_empty
from ..backends.cuda import graph
from ..core import dispatch, registry
from ..core.call import prepare
from ..core.dtypes import FLOAT16, FLOAT32, Array, DType, Shape, Spec, is_floating
from ..core.errors import UnsupportedError
from ..core.kernel import Packed, Variant
from ..core.op import Op
from ..core.place import Place
from .program import CHANNELS, INPUT, Step

_FASTEST = {"fused_conv2d": ("cudnn",)}  # elsewhere our plain kernels are the fastest
_CAPTURABLE = (None, "plain", "cudnn")  # a user's kernel may do work that a graph would not repeat


@dataclass(frozen=True)
class _BoundStep:
    op: Op
    operands: tuple[Any, ...]
    attrs: Mapping[str, Any]
    out: Array


@dataclass(frozen=True)
class _Workspace:
    """The calls for one shape of images, on buffers that stay where they are."""

    entry: Array
    steps: Sequence[_BoundStep]
    # By library. None once the steps have run, which they must do before they can be captured.
    graphs: dict[str | None, graph.Graph | None] = field(default_factory=dict)
    repeaters: list[Callable[[], Any]] = field(default_factory=list)  # one a step, on the CPU


class Network:
    """Call it on NCHW images for logits of shape (batch, classes), in the network's dtype."""

    def __init__(
        self,
        name: str,
        dtype: DType,
        steps: Sequence[Step],
        smallest_image: int,
        place: str | None,
        library: str | None,
        cuda_graph: bool = True,
    ) -> None:
        self.name, self.dtype = name, dtype
        self._steps, self._smallest_image = steps, smallest_image
        self._place, self._library, self._cuda_graph = place, library, cuda_graph
        self._constants: dict[tuple[str, int, int], Any] = {}  # copies on other places
        self._workspace = threading.local()  # for the latest shape and place

    def __repr__(self) -> str:
        return f"<{self.name} in {self.dtype}>"

    def __call__(
        self, images: Array, *, place: str | None = None, library: str | None = None
    ) -> Array:
        """`library` runs every call that it can; the rest run on the default."""
        home = self._validate(images)
        library = library or self._library
        where = choose_place(place or (home.name if home else self._place), library)
        if library is not None:
            self._require_usable(library, where)
        if home is None:
            return where.to_host(self._run(where.to_device(images), where, library))
        with where.activate([images]):
            return self._run(images, where, library)

    def _run(self, images: Array, where: Place, library: str | None) -> Array:
        workspace = self._bound(images.shape, where)
        self._to_nhwc(images, workspace.entry, where)
        run_steps, graphs = partial(_run_steps, workspace.steps, where, library), workspace.graphs
        if where.name == "cpu" and library is None and dispatch.observer.get() is None:
            _repeat_steps(workspace)
        elif not (images.size and self._suits_a_graph(where, library)):
            run_steps()
        elif library not in graphs:
            run_steps()
            graphs[library] = None
        else:
            captured = graphs[library] = graphs[library] or graph.Graph(run_steps)
            captured.launch()
        return workspace.steps[-1].out[:, 0, 0].copy()

    def _suits_a_graph(self, where: Place, library: str | None) -> bool:
        return (
            self._cuda_graph
            and where.name == "cuda"
            and library in _CAPTURABLE
            and dispatch.observer.get() is None  # a trace must see each call
            and not graph.is_capturing()
        )

    def _validate(self, images: Array) -> Place | None:
        home = None if isinstance(images, np.ndarray) else registry.place_of(images)
        if not (home or isinstance(images, np.ndarray)):
            raise TypeError(f"{self.name}: images must be an array, not {type(images).__name__}")
        shape, smallest = images.shape, self._smallest_image
        if len(shape) != 4 or shape[1] != CHANNELS or min(shape[2:]) < smallest:
            raise ValueError(
                f"{self.name}: images have shape {shape}, but must be NCHW: (batch, {CHANNELS}"
                f" channels, height, width), at least {smallest} high and wide"
            )
        if not is_floating(images.dtype):
            raise TypeError(
                f"{self.name}: images are {images.dtype}, but must be normalised floating values;"
                " crop_mirror_normalize prepares them"
            )
        return home

    def _require_usable(self, library: str, where: Place) -> None:
        variant = Variant(where.name, library, self.dtype)
        used = sorted({step.op for step in self._steps})
        offered = [op for op in map(registry.op, used) if registry.find_kernel(op, variant)]
        if not offered:
            raise UnsupportedError(f"{self.name}: none of {', '.join(used)} runs on {variant}")
        for op in offered:
            if reason := registry.why_unavailable(op, variant):
                raise UnsupportedError(reason)

    def _to_nhwc(self, images: Array, out: Array, where: Place) -> None:
        if images.dtype not in (FLOAT32, FLOAT16):
            (images,) = dispatch.run(
                registry.op("cast"), [images], {"out_dtype": FLOAT32}, place=where.name
            )
        permute = registry.op("slice_flip_normalize_permute_pad")
        attrs = {"permuted_dims": (0, 2, 3, 1), "dtype": self.dtype.name}
        dispatch.run(permute, [images], attrs, out=out, place=where.name)

    def _bound(self, shape: Shape, where: Place) -> _Workspace:
        """The input buffer and the calls, with every activation a view of a few shared buffers."""
        latest: dict[Any, Any] = vars(self._workspace).setdefault("latest", {})
        key = (shape, where.name, where.current_queue())  # two streams must not share buffers
        if key not in latest:
            latest.clear()  # frees the old buffers before the new ones are made
            latest[key] = self._bind(shape, where)
        bound: _Workspace = latest[key]
        return bound

    def _bind(self, shape: Shape, where: Place) -> _Workspace:
        entry = Spec((shape[0], *shape[2:], shape[1]), self.dtype)
        specs = self._result_specs(entry)
        sizes = {INPUT: entry.size}
        for step, spec in zip(self._steps, specs, strict=True):
            sizes[step.target] = max(sizes.get(step.target, 0), spec.size)
        empty = aligned_empty if where.name == "cpu" else where.empty
        buffers = {name: empty((size,), self.dtype) for name, size in sizes.items()}
        live = {INPUT: buffers[INPUT].reshape(entry.shape)}
        first, bound = live[INPUT], []
        for step, spec in zip(self._steps, specs, strict=True):
            operands = tuple(
                live[x] if isinstance(x, str) else self._constant(x, where) for x in step.operands
            )
            if step.target not in live or live[step.target].shape != spec.shape:
                live[step.target] = buffers[step.target][: spec.size].reshape(spec.shape)
            attrs = step.attrs(operands[0].shape)
            bound.append(_BoundStep(registry.op(step.op), operands, attrs, live[step.target]))
        return _Workspace(first, bound)

    def _result_specs(self, entry: Spec) -> list[Spec]:
        """A dry run on arrays that take no memory."""
        nothing = np.zeros((), self.dtype)
        live, specs = {INPUT: np.broadcast_to(nothing, entry.shape)}, []
        for step in self._steps:
            operands: list[Any] = [live[x] if isinstance(x, str) else x for x in step.operands]
            plan = prepare(registry.op(step.op), operands, step.attrs(operands[0].shape)).plan
            assert plan is not None
            specs.append(plan.outputs[0])
            live[step.target] = np.broadcast_to(nothing, specs[-1].shape)
        return specs

    def _constant(self, constant: Packed | Array | None, where: Place) -> Any:
        if constant is None or where.name == "cpu":
            return constant
        device, _ = where.current_queue()
        key = (where.name, device, id(constant))
        if key not in self._constants:
            sent = (
                Packed(where.to_device(constant.array))
                if isinstance(constant, Packed)
                else where.to_device(constant)
            )
            where.synchronize()  # the upload is only queued, and other streams will read it
            self._constants[key] = sent
        return self._constants[key]


def _repeat_steps(workspace: _Workspace) -> None:
    """Each layer empties the caches, which makes even dispatch's shortcut cost 10 microseconds."""
    steps, repeaters = workspace.steps, workspace.repeaters
    for repeat in repeaters:
        repeat()
    for step in steps[len(repeaters) :]:
        repeaters.append(dispatch.repeater(step.op, step.operands, step.attrs, step.out))


def _run_steps(steps: Sequence[_BoundStep], where: Place, library: str | None) -> None:
    for step in steps:
        dispatch.run(
            step.op,
            step.operands,
            step.attrs,
            out=step.out,
            place=where.name,
            preferred=(library,) if library else _FASTEST.get(step.op.name, ()),
        )


def choose_place(place: str | None, library: str | None) -> Place:
    """The named place; or else the GPU, if there is one and the library is not for the CPU."""
    if library is not None:
        registry.require_library(library)
    if place is None:
        on_gpu = library in (None, "plain") and not registry.place("cuda").missing()
        place = "cuda" if on_gpu or library == "cudnn" else "cpu"
    where = registry.place(place)
    if reason := where.missing():
        raise UnsupportedError(reason)
    return where
