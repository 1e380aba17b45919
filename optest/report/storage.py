"""The JSON report. docs/ci.md describes the format."""

import dataclasses
import functools
import json
import math
import platform
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from optest.files import write_atomically
from optest.ledger import Record

from .model import OUTCOMES, Cell, Item, Report

FORMAT = "optest-report"
VERSION = 1
LARGEST_FILE = 256 * 2**20  # bytes; about half a million items
_PACKAGES = {"optest", "numpy", "ml_dtypes", "numba", "pytest", "onednn-cpu-gomp", "torch", "jax"}
# Fields of a check that are written only where they differ from these.
_UNREMARKABLE = {"refused": (), "left_out": (), "declared": (), "compared": True, "reason": ""}
# An incomplete report also holds a failed item of this id, so that it is not green to a script or
# an older optest that looks only at outcomes.
_RUN = "(the run)"

T = TypeVar("T")


def require_replaceable(path: Path) -> None:
    """Refuse, before any test runs, a path where the report would destroy something else."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name a file")
    if path.exists() and not (path.is_file() and _holds_a_report_or_nothing(path)):
        raise ValueError(f"{path} is not an optest report, and would be lost; name another file")
    path.parent.mkdir(parents=True, exist_ok=True)


def write(report: Report, path: Path) -> None:
    items = sorted(report.items, key=lambda item: item.id)
    if report.incomplete:
        items.insert(0, Item(_RUN, outcome="failed", reason=f"incomplete: {report.incomplete}"))
    document = {
        "format": FORMAT,
        "version": VERSION,
        **({"incomplete": report.incomplete} if report.incomplete else {}),
        "seed": report.seed,
        "environment": report.environment or _environment(),
        "devices": report.devices,
        "registered": [cell._asdict() for cell in sorted(report.registered)],
        "items": [_item_fields(item) for item in items],
    }
    write_atomically(path, json.dumps(document, indent=1, allow_nan=False).encode())


def read(path: Path) -> Report:
    document = _document(path)
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than this optest reads ({VERSION});"
            " upgrade optest"
        )
    try:
        return _report(document)
    except TypeError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _document(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(LARGEST_FILE + 1)
    if len(content) > LARGEST_FILE:
        raise ValueError(f"{path} is too large: the limit for a report is {LARGEST_FILE >> 20} MiB")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not an optest report; write one with --optest-report=FILE")
    return document


def _holds_a_report_or_nothing(path: Path) -> bool:
    try:
        return path.stat().st_size == 0 or bool(_document(path))
    except ValueError:
        return False


@functools.cache
def _environment() -> dict[str, str]:
    installed = {each.name: each.version for each in metadata.distributions()}
    versions = {name: installed[name] for name in sorted(_PACKAGES & set(installed))}
    return {"python": platform.python_version(), "platform": platform.platform(), **versions}


def _item_fields(item: Item) -> dict[str, Any]:
    cell = item.cell
    return {
        "id": item.id,
        **(cell._asdict() if cell else dict.fromkeys(Cell._fields)),
        "variant": "_".join(cell[1:]) if cell else None,
        "outcome": item.outcome,
        "reason": item.reason,
        "share": _finite(item.share),
        "loosened": item.loosened,
        "checks": [_check_fields(check) for check in item.checks],
    }


def _check_fields(check: Record) -> dict[str, Any]:
    fields = dataclasses.asdict(check) | {"share": _finite(check.share)}
    return {name: value for name, value in fields.items() if _UNREMARKABLE.get(name, ...) != value}


def _finite(share: float | None) -> float | None:
    return share if share is not None and math.isfinite(share) else None


def _report(document: dict[str, Any]) -> Report:
    if _field(document, "version", int) != VERSION:
        raise TypeError(f"there is no format version {document['version']}")
    incomplete = _optional(document, "incomplete", str)
    items = map(_item, _field(document, "items", list))
    return Report(
        [item for item in items if not (incomplete and item.id == _RUN)],
        {_cell(fields) for fields in _field(document, "registered", list)},
        {key: str(value) for key, value in _field(document, "environment", dict).items()},
        {key: str(value) for key, value in _field(document, "devices", dict).items()},
        _field(document, "seed", int),
        incomplete,
    )


def _item(fields: Any) -> Item:
    outcome = _field(fields, "outcome", str)
    if outcome not in OUTCOMES:
        raise TypeError(f"the outcome {outcome!r:.40} is none of {', '.join(OUTCOMES)}")
    return Item(
        _field(fields, "id", str),
        None if fields.get("op") is None else _cell(fields),
        outcome,
        _optional(fields, "reason", str),
        [_check(check) for check in _field(fields, "checks", list)],
    )


def _cell(fields: Any) -> Cell:
    return Cell(*(_field(fields, name, str) for name in Cell._fields))


def _check(fields: Any) -> Record:
    place, share = _field(fields, "place", str), fields.get("share")
    if share is not None and not (isinstance(share, int | float) and 0 <= share < 1e308):
        raise TypeError(f"the share {share!r:.40} is not a number from 0 up")
    return Record(
        place=place,
        library=_optional(fields, "library", str),
        dtype=_optional(fields, "dtype", str),
        op=_optional(fields, "op", str),
        backward=_field(fields, "backward", bool),
        passed=_field(fields, "passed", bool),
        share=share,
        loosened=tuple(map(str, _field(fields, "loosened", list))),
        refused=_names(fields, "refused"),
        compared=_optional(fields, "compared", bool) is not False,
        reason=_optional(fields, "reason", str) or "",
        left_out=_names(fields, "left_out"),
        declared=_names(fields, "declared"),
    )


def _names(fields: Any, name: str) -> tuple[str, ...]:
    return tuple(map(str, _optional(fields, name, list) or ()))


def _field(fields: Any, name: str, kind: type[T]) -> T:
    value = fields.get(name) if isinstance(fields, dict) else None
    if not isinstance(value, kind):
        raise TypeError(f"the field {name!r} is missing, or its type is not {kind.__name__}")
    return value


def _optional(fields: Any, name: str, kind: type[T]) -> T | None:
    return None if fields.get(name) is None else _field(fields, name, kind)
