"""Presents a function of any signature as one of flat arrays and named scalars."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from optest.model import trees
from optest.model.case import Function
from optest.model.trees import Path, as_tuple, bare
from optest.model.verdict import CheckFailure


@dataclass(frozen=True)
class Slot:
    """Stands in a tree for an array, by its position, or for a scalar, by its name."""

    key: int | str
    parts: int = 0  # of a Quantized: how many arrays, from that position on, the kernel gets


@dataclass(frozen=True)
class Template:
    """A call's positional and keyword arguments, with a Slot for each array and scalar."""

    inputs: tuple[Any, ...]
    keywords: Mapping[str, Any]

    def filled(
        self, arrays: Sequence[Any], scalars: Mapping[str, Any], *, whole: bool = False
    ) -> tuple[list[Any], dict[str, Any]]:
        """`whole` says that one value stands for a Quantized, at the position of its codes."""

        def fill(_: Path, slot: Slot | None) -> Any:
            if slot and slot.parts and not whole:
                return tuple(arrays[int(slot.key) :][: slot.parts])
            return slot and (arrays[slot.key] if isinstance(slot.key, int) else scalars[slot.key])

        inputs = [trees.mapped(fill, tree, "an input") for tree in self.inputs]
        return inputs, {name: trees.mapped(fill, x, name) for name, x in self.keywords.items()}

    def contents(self, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> dict[Any, Any]:
        """What stands in each Slot's place now. A function may have put a new array into a dict."""
        slots = trees.leaves((self.inputs, self.keywords), "an input")
        call: Any = inputs, keywords
        return {slot.key: reduce(getitem, path, call) for path, slot in slots}


def results_in(returned: Any) -> list[tuple[Path, Any]]:
    """The arrays in what a function returned. None stands for a result that is absent."""
    if isinstance(returned, Mapping):
        return _present(returned)
    if isinstance(returned, tuple | list):
        return [((k, *path), x) for k, each in enumerate(returned) for path, x in _present(each)]
    return [] if returned is None else [((), returned)]


def _present(tree: Any) -> list[tuple[Path, Any]]:
    return [leaf for leaf in trees.leaves(tree, "a result", _is_numbers) if leaf[1] is not None]


def _is_numbers(node: Any) -> bool:
    """A list of numbers is one result, not many."""
    is_list = isinstance(node, tuple | list) and len(node) > 0
    return is_list and all(isinstance(x, numbers.Number) for x in node)


@dataclass(frozen=True)
class OutputTree:
    """How the reference nests its outputs, which is how `out` and grad_out are nested too."""

    tree: Any = None  # with a Slot for each output; None if it is one array or a plain sequence
    keys: tuple[Path, ...] = ()  # that lead to each output
    fields: tuple[str, ...] = ()  # of a named tuple

    @classmethod
    def of(cls, returned: Any) -> "OutputTree":
        paths = [path for path, _ in results_in(returned)]
        is_plain = len(paths) == len(as_tuple(returned)) and all(len(path) < 2 for path in paths)
        if returned is None or (is_plain and not isinstance(returned, Mapping)):
            return cls(None, tuple(paths), getattr(returned, "_fields", ()))
        slots = {path: Slot(k) for k, path in enumerate(paths)}
        tree = trees.mapped(lambda path, _: slots.get(path), returned, "a result", _is_numbers)
        return cls(tree, tuple(paths), getattr(returned, "_fields", ()))

    def names(self) -> tuple[str, ...]:
        def name(path: Path) -> str:
            if self.tree is None:
                return "output" if len(self.keys) == 1 else f"output {path[0]}"
            return trees.spelt("output", path)

        return tuple(map(name, self.keys))

    def nested(self, arrays: Any) -> Any:
        """`arrays` is one array, or a tuple of them."""
        if self.tree is None:
            return arrays
        return Template((self.tree,), {}).filled(as_tuple(arrays), {})[0][0]

    def flat(self, returned: Any) -> Any:
        """The kernel's results, matched by name or place where the two are nested alike."""
        if self.fields and set(getattr(returned, "_fields", ())) == set(self.fields):
            returned = tuple(getattr(returned, field) for field in self.fields)
        found = dict(results_in(returned))
        if found.keys() == set(self.keys):
            return bare(tuple(found[path] for path in self.keys))
        are_dicts = isinstance(returned, Mapping), isinstance(self.tree, Mapping)
        are_sequences = not any(are_dicts) and len(as_tuple(returned)) == len(self.tree or ())
        if all(are_dicts) or are_sequences:
            theirs = ", ".join(trees.spelt("output", path) for path in found)
            raise CheckFailure(f"the kernel returned {theirs}; expected {', '.join(self.names())}")
        return bare(tuple(found.values()))


@dataclass(frozen=True)
class FlatForward:
    function: Function
    template: Template
    outputs: OutputTree
    out_position: int | None = None  # where `out` stands, if it is not a keyword
    updated: tuple[int, ...] = ()  # positions of the arrays that it updates

    def __call__(self, /, *arrays: Any, out: Any = None, **scalars: Any) -> Any:
        inputs, keywords = self.template.filled(arrays, scalars)
        if out is None:
            results = self.outputs.flat(self.function(*inputs, **keywords))
        elif (at := self.out_position) is None:
            results = self.function(*inputs, **keywords, out=self.outputs.nested(out))
        else:
            results = self.function(
                *inputs[:at], self.outputs.nested(out), *inputs[at:], **keywords
            )
        now = self.template.contents(inputs, keywords) if self.updated else {}
        for position in self.updated:
            old, new = arrays[position], now[position]
            if (new.shape, new.dtype) != (old.shape, old.dtype):
                raise CheckFailure(f"the kernel replaced an InOut array by {new.dtype}{new.shape}")
            if new is not old:
                old[...] = new
        return results if out is None else None


@dataclass(frozen=True)
class FlatReference:
    function: Function
    template: Template
    updated: tuple[int, ...]  # positions of the arrays whose new contents follow the outputs

    def __call__(self, /, *arrays: Any, **scalars: Any) -> Any:
        inputs, keywords = self.template.filled(arrays, scalars, whole=True)
        outputs = [result for _, result in results_in(self.function(*inputs, **keywords))]
        now = self.template.contents(inputs, keywords) if self.updated else {}
        results = (*outputs, *(now[position] for position in self.updated))
        return bare(results) if results else None


class OnlyTopLevelGradients(Exception):
    """The backward kernel gave no gradient for the arrays inside lists, dicts and keywords."""


@dataclass(frozen=True)
class FlatBackward:
    function: Function
    template: Template
    outputs: OutputTree
    wanted: Sequence[tuple[int | str, Path]]  # by gradient: its argument, and its place in that
    may_omit_nested: bool = False  # else a missing gradient is a fault wherever its array stands

    def __call__(self, grad_out: Any, /, *arrays: Any, **scalars: Any) -> Any:
        inputs, keywords = self.template.filled(arrays, scalars)
        returned = self.function(self.outputs.nested(grad_out), *inputs, **keywords)
        entries = as_tuple(returned)
        # As in torch, there may be an entry for every input, with None where none is due.
        is_full = len(entries) == len(inputs) and any(entry is None for entry in entries)
        owners = range(len(inputs)) if is_full else dict.fromkeys(x for x, _ in self.wanted)
        pairs = zip(owners, entries, strict=True) if len(owners) == len(entries) else ()
        found = {(owner, path): x for owner, entry in pairs for path, x in results_in(entry)}
        top_level = [key for key in self.wanted if isinstance(key[0], int) and not key[1]]
        gradients = tuple(gradient for _, gradient in results_in(returned))
        if found.keys() >= set(self.wanted) or (is_full and not found.keys() >= set(top_level)):
            return tuple(map(found.get, self.wanted))
        if self.may_omit_nested and 0 < len(gradients) == len(top_level) < len(self.wanted):
            raise OnlyTopLevelGradients
        # Where a None stands for a gradient that is due, the check should name that gradient.
        return returned if len(gradients) < len(self.wanted) == len(entries) else gradients
