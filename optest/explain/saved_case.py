"""The file that holds a failing case: an .npz archive of its arrays, with a JSON header."""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_origin

import numpy as np

from optest.model.case import Depth
from optest_kernels.core.dtypes import Array, Shape, as_dtype, carrier

from .values import decode, encode

VERSION = 2
LARGEST_CASE = 2**30  # bytes, unpacked; shrunk cases take a few thousand
_LARGEST_HEADER = 2**22  # bytes; attributes that are arrays do not count toward it
_FORMAT = "optest case"
_HEADER = "case.json"
# What zipfile, json, NumPy and our own decoding raise on contents that make no sense.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError),
    *(AttributeError, LookupError, OverflowError, TypeError, ValueError),
)


@dataclass(frozen=True)
class SavedCase:
    inputs: tuple[Any, ...]  # by position or slot; they may be nested, or in wrappers
    seed: int
    backward: bool
    summary: str = ""  # the first line of the failure
    keywords: dict[str, Any] = field(default_factory=dict)  # of the check, such as its contract
    op: str | None = None  # these two are unset for a plain function
    variant: str | None = None
    attrs: dict[str, Any] = field(default_factory=dict)  # a plain function's keyword arguments
    settings: dict[str, Any] = field(default_factory=dict)  # how far the check went, and where
    libraries: list[str | None] = field(default_factory=list)  # by array; None for NumPy
    wrappers: list[str] = field(default_factory=list)  # round the functions, such as Autograd

    def __post_init__(self) -> None:
        for each in fields(self):
            kind: Any = each.type if each.default is None else get_origin(each.type) or each.type
            if not isinstance(getattr(self, each.name), kind):
                raise TypeError(f"{each.name} cannot be {getattr(self, each.name)!r:.80}")


class _Refusal(ValueError):
    """A file that is sound, but that this version will not read."""


def to_bytes(case: SavedCase) -> bytes:
    """The same case always gives the same bytes."""
    arrays: list[Array] = []
    encoded = {name: encode(value, arrays) for name, value in vars(case).items()}
    _require_within(sum(_span(x.shape, x.strides, x.itemsize) for x in arrays), "its arrays span")
    _require_within(sum(x.nbytes for x in arrays), "its arrays take")
    layouts = [{"dtype": as_dtype(x.dtype).name, "strides": x.strides} for x in arrays]
    header = {"format": _FORMAT, "version": VERSION, "arrays": layouts, "case": encoded}
    content = io.BytesIO()
    # .npy has no name for bfloat16 or a minifloat, so their bits are stored.
    np.savez(content, *(x.view(carrier(x.dtype)) for x in arrays))
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
    return content.getvalue()


def load(path: Path) -> SavedCase:
    """ValueError says why a file cannot be used."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {str(path)!r}")
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive)
        except _Refusal as refusal:
            raise ValueError(f"{path}: {refusal}") from None
        except _DAMAGE as error:
            detail = f"{type(error).__name__}: {error!s:.200}"
            raise ValueError(f"{path} is damaged, or is not a saved case ({detail})") from None


def _read(archive: zipfile.ZipFile) -> SavedCase:
    _require_within(sum(member.file_size for member in archive.infolist()), "it unpacks to")
    _require_within(archive.getinfo(_HEADER).file_size, "its header takes", _LARGEST_HEADER)
    header = json.loads(archive.read(_HEADER))
    if header["format"] != _FORMAT or header["version"] < 1:
        raise ValueError(f"its format is {header['format']!r}, version {header['version']}")
    if header["version"] > VERSION:
        raise _Refusal(
            f"a newer optest saved it, in format version {header['version']}; this one reads up"
            f" to version {VERSION}. Upgrade optest to replay it"
        )
    layouts = header["arrays"]
    stored = [_read_array(archive, at, layout["dtype"]) for at, layout in enumerate(layouts)]
    strided = [(x, tuple(layout["strides"])) for x, layout in zip(stored, layouts, strict=True)]
    spans = (_span(x.shape, strides, x.itemsize) for x, strides in strided)
    _require_within(sum(spans), "its arrays span")
    arrays = [_laid_out(x, strides) for x, strides in strided]
    case = SavedCase(**{name: decode(value, arrays) for name, value in header["case"].items()})
    return _from_version_1(case) if header["version"] == 1 else case


def _from_version_1(case: SavedCase) -> SavedCase:
    """Version 1 has no `settings`. An operator's keywords say how far its check went."""
    keywords, settings = dict(case.keywords), {}
    if not keywords.pop("probed", True):
        settings = {"depth": Depth.GIVEN.value}
    if (resized := keywords.pop("resized", None)) is not None:
        settings = {"depth": Depth.VARIED.value, "positive_grad_out": resized["same_sign"]}
    return replace(case, keywords=keywords, settings=settings)


def _read_array(archive: zipfile.ZipFile, position: int, dtype_name: str) -> Array:
    member = io.BytesIO(archive.read(f"arr_{position}.npy"))  # read whole, which checks its CRC
    values, dtype = np.lib.format.read_array(member, allow_pickle=False), as_dtype(dtype_name)
    if values.dtype != carrier(dtype):
        raise ValueError(f"array {position} holds {values.dtype}, not {dtype}")
    return values.view(dtype)


def _laid_out(values: Array, strides: Shape) -> Array:
    if not values.size:
        return values
    memory = np.zeros(_span(values.shape, strides, values.itemsize), np.uint8)
    first = sum((n - 1) * max(-step, 0) for n, step in zip(values.shape, strides, strict=True))
    array: Array = np.ndarray(values.shape, values.dtype, memory.data, first, strides)
    array[...] = values
    return array


def _span(shape: Shape, strides: Shape, itemsize: int) -> int:
    """Bytes from an array's lowest address to its highest."""
    reach = (max(n - 1, 0) * abs(step) for n, step in zip(shape, strides, strict=True))
    return itemsize + sum(reach)


def _require_within(nbytes: int, what: str, limit: int = LARGEST_CASE) -> None:
    if nbytes > limit:
        raise _Refusal(
            f"too large: {what} {nbytes / 2**20:,.0f} MiB; the limit is {limit >> 20} MiB"
        )
