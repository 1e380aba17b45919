"""Nested tuples, lists and dicts, such as a kernel's arguments or results."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

DEEPEST = 32  # levels of nesting; a model's inputs have three or four

Path: TypeAlias = tuple[Any, ...]  # the indices and keys that lead to a leaf
IsLeaf: TypeAlias = Callable[[Any], bool]


def _never(_: Any) -> bool:
    return False


def leaves(tree: Any, name: str, is_leaf: IsLeaf = _never) -> list[tuple[Path, Any]]:
    """In order, a dict's by sorted key. `name` is for the error if the nesting has no end."""
    found: list[tuple[Path, Any]] = []
    mapped(lambda path, leaf: found.append((path, leaf)), tree, name, is_leaf)
    return found


def mapped(
    convert: Callable[[Path, Any], Any],
    tree: Any,
    name: str,
    is_leaf: IsLeaf = _never,
    path: Path = (),
) -> Any:
    """The same tree, with each leaf converted in the order of `leaves`."""
    if len(path) > DEEPEST:
        raise ValueError(f"{name} is nested more than {DEEPEST} levels deep")
    if not isinstance(tree, tuple | list | Mapping) or is_leaf(tree):
        return convert(path, tree)
    children = {k: mapped(convert, x, name, is_leaf, (*path, k)) for k, x in _children(tree)}
    if isinstance(tree, Mapping):
        return {key: children[key] for key in tree}
    if hasattr(tree, "_fields"):  # a named tuple
        return type(tree)(*children.values())
    return (list if isinstance(tree, list) else tuple)(children.values())


def spelt(name: str, path: Path) -> str:
    """A leaf's name, as the user would index it."""
    return name + "".join(f"[{key!r}]" for key in path)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def bare(results: tuple[Any, ...]) -> Any:
    return results[0] if len(results) == 1 else results


def _children(node: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(node, Mapping):
        return ((key, node[key]) for key in sorted(node, key=lambda key: (repr(type(key)), key)))
    return enumerate(node)
