"""Nested tuples, lists and dicts, such as a kernel's arguments or results."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

DEEPEST = 32  # levels of nesting; a model's inputs have three or four

Path: TypeAlias = tuple[Any, ...]  # the indices and keys that lead to a leaf
IsLeaf: TypeAlias = Callable[[Any], bool]


def _never(_: Any) -> bool:
    return False


def leaves(
    tree: Any, name: str, is_leaf: IsLeaf = _never, path: Path = ()
) -> list[tuple[Path, Any]]:
    """`name` is for the error if the nesting has no end."""
    if (children := _children(tree, name, is_leaf, path)) is None:
        return [(path, tree)]
    return [leaf for key, x in children for leaf in leaves(x, name, is_leaf, (*path, key))]


def mapped(
    convert: Callable[[Path, Any], Any],
    tree: Any,
    name: str,
    is_leaf: IsLeaf = _never,
    path: Path = (),
) -> Any:
    """The same tree, with each leaf converted in the order of `leaves`."""
    if (children := _children(tree, name, is_leaf, path)) is None:
        return convert(path, tree)
    converted = {key: mapped(convert, x, name, is_leaf, (*path, key)) for key, x in children}
    if isinstance(tree, Mapping):
        rebuilt = copy.copy(tree) if isinstance(tree, dict) else {}  # a subclass keeps its ways
        for key, child in converted.items():
            rebuilt[key] = child
        return rebuilt
    if hasattr(tree, "_fields"):  # a named tuple
        return type(tree)(*converted.values())
    return (list if isinstance(tree, list) else tuple)(converted.values())


def spelt(name: str, path: Path) -> str:
    """A leaf's name, as the user would index it."""
    return name + "".join(f"[{key!r}]" for key in path)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def bare(results: tuple[Any, ...]) -> Any:
    return results[0] if len(results) == 1 else results


def _children(
    node: Any, name: str, is_leaf: IsLeaf, path: Path
) -> Iterable[tuple[Any, Any]] | None:
    if len(path) > DEEPEST:
        raise ValueError(f"{name} is nested more than {DEEPEST} levels deep")
    if not isinstance(node, tuple | list | Mapping) or is_leaf(node):
        return None
    return node.items() if isinstance(node, Mapping) else enumerate(node)
