"""Finds a safetensors file, and hands out its tensors by name and expected shape."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..core.dtypes import Array, Shape

_HUB_FILE = "model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")  # left by DataParallel and torch.compile
_FLOATING = ("F64", "F32", "F16", "BF16")


class Weights:
    def __init__(self, source: str, file: Any) -> None:
        self.source, self._file = source, file
        self._keys: dict[str, str] = {}  # the file's key for each tensor's name
        for key in sorted(file.keys()):
            name = _WRAPPERS.sub("", key)
            if name in self._keys:
                raise ValueError(
                    f"{source}: the tensor {name} is there twice, as {self._keys[name]} and {key}"
                )
            if not name.endswith("num_batches_tracked"):
                self._keys[name] = key
        self._untaken = set(self._keys)

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    @property
    def layers(self) -> set[str]:
        """Tensor names without their last part, such as "layer1.0.conv1"."""
        return {name.rpartition(".")[0] for name in self._keys}

    def shape(self, name: str) -> Shape:
        if name not in self._keys:
            raise ValueError(f"{self.source}: the tensor {name} is missing")
        return tuple(self._file.get_slice(self._keys[name]).get_shape())

    def take(self, name: str, shape: Shape, context: str = "") -> Array:
        """The tensor as float32."""
        if (found := self.shape(name)) != shape or 0 in shape:
            raise ValueError(
                f"{self.source}: the tensor {name} has shape {found}, but must have"
                f" {'no empty axis' if found == shape else shape}{context}"
            )
        if (dtype := self._file.get_slice(self._keys[name]).get_dtype()) not in _FLOATING:
            raise ValueError(f"{self.source}: the tensor {name} is {dtype}, not a floating dtype")
        with np.errstate(over="ignore"):
            tensor = self._file.get_tensor(self._keys[name]).astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            raise ValueError(f"{self.source}: the tensor {name} holds NaN or infinity")
        self._untaken.discard(name)
        return tensor

    def require_all_taken(self, architecture: str) -> None:
        if self._untaken:
            raise ValueError(
                f"{self.source}: unknown architecture: it is nearest to {architecture}, which has"
                f" no {', '.join(sorted(self._untaken)[:3])}"
            )


@contextmanager
def open_weights(source: str | os.PathLike[str]) -> Iterator[Weights]:
    try:
        import safetensors
    except ImportError:
        raise ImportError("loading a model needs optest's `models` extra (safetensors)") from None
    path = _locate(source)
    try:
        file = safetensors.safe_open(path, "numpy")
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is truncated or is not a safetensors file ({error}); pickled checkpoints"
            " are never read"
        ) from None
    with file:
        yield Weights(os.fspath(source), file)


def _locate(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if path.is_dir():
        found = (
            [path / _HUB_FILE] if (path / _HUB_FILE).exists() else list(path.glob("*.safetensors"))
        )
        if not found:
            raise FileNotFoundError(f"the folder {path} holds no .safetensors file")
        if len(found) > 1:
            raise ValueError(f"the folder {path} holds several .safetensors files; name one")
        return found[0]
    if path.exists():
        return path
    if (
        isinstance(source, str)
        and _HUB_NAME.fullmatch(source)
        and path.suffix not in _FILE_SUFFIXES
    ):
        return _download(source)
    raise FileNotFoundError(f"{path} does not exist, and is no hub name like timm/resnet50.a1_in1k")


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, _HUB_FILE))
    except Exception as error:
        raise OSError(
            f"{name} is no local file, and its {_HUB_FILE} cannot be downloaded: the Hugging Face"
            f" hub cannot be reached or lacks it ({type(error).__name__}: {error})"
        ) from error
