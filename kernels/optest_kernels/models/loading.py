"""Recognises a network from its tensors and builds it."""

import os
from typing import Any

from ..core.dtypes import BFLOAT16, FLOAT16, FLOAT32, as_dtype
from .network import Network, choose_place
from .program import Program
from .resnet import RESNETS, ResNet
from .vgg import VGGS, Vgg
from .weights import Weights, open_weights


def load(
    source: str | os.PathLike[str],
    *,
    dtype: Any = "float32",
    place: str | None = None,
    library: str | None = None,
    cuda_graph: bool = True,
) -> Network:
    """A ResNet or VGG from a hub name, a safetensors file or a folder that holds one.

    `place` and `library` become the network's defaults; without them it uses the fastest here.
    On a GPU, calls that repeat a shape replay a CUDA graph, unless `cuda_graph` is false.
    """
    dtype = as_dtype(dtype)
    if dtype not in (FLOAT32, FLOAT16, BFLOAT16):
        raise ValueError(f"dtype={dtype}: a network runs in float32, float16 or bfloat16")
    choose_place(place, library)  # refuses a bad name before any download
    with open_weights(source) as weights:
        architecture = _recognise(weights)
        program = Program(weights, dtype, architecture.biases_before_norms)
        architecture.build(program)
        weights.require_all_taken(architecture.name)
    name, smallest_image = architecture.name, architecture.smallest_image
    return Network(name, dtype, program.steps, smallest_image, place, library, cuda_graph)


def _recognise(weights: Weights) -> ResNet | Vgg:
    """The architecture whose layers match best, so that building it names what is missing."""
    layers = weights.layers
    known: list[ResNet | Vgg] = [*RESNETS, *VGGS]
    nearest = min(known, key=lambda each: len(each.layers ^ layers))
    if 2 * len(nearest.layers & layers) <= len(nearest.layers):
        raise ValueError(
            f"{weights.source}: unknown architecture, with layers such as {sorted(layers)[:3]};"
            " the known ones are ResNet-18 to 152 and VGG-11 to 19, from timm or torchvision"
        )
    return nearest
