"""Presents a function of any signature as one of flat arrays and named scalars."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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

    @classmethod
    def of(cls, returned: Any) -> "OutputTree":
        paths = [path for path, _ in results_in(returned)]
        is_plain = len(paths) == len(as_tuple(returned)) and all(len(path) < 2 for path in paths)
        if returned is None or (is_plain and not isinstance(returned, Mapping)):
            return cls(None, tuple(paths))
        slots = {path: Slot(k) for k, path in enumerate(paths)}
        tree = trees.mapped(lambda path, _: slots.get(path), returned, "a result", _is_numbers)
        return cls(tree, tuple(paths))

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
        found = results_in(returned)
        theirs, ours = (
            sorted({key for path in paths for key in path if isinstance(key, str)})
            for paths in ([path for path, _ in found], self.keys)
        )
        if theirs and ours and theirs != ours:
            raise CheckFailure(f"the kernel's results have the keys {theirs}, expected {ours}")
        return bare(tuple(result for _, result in found))


@dataclass(frozen=True)
class FlatForward:
    function: Function
    template: Template
    outputs: OutputTree
    out_position: int | None = None  # where `out` stands, if it is not a keyword

    def __call__(self, /, *arrays: Any, out: Any = None, **scalars: Any) -> Any:
        inputs, keywords = self.template.filled(arrays, scalars)
        if out is None:
            return self.outputs.flat(self.function(*inputs, **keywords))
        if self.out_position is None:
            keywords["out"] = self.outputs.nested(out)
        else:
            inputs.insert(self.out_position, self.outputs.nested(out))
        self.function(*inputs, **keywords)
        return None


@dataclass(frozen=True)
class FlatReference:
    function: Function
    template: Template
    updated: tuple[int, ...]  # positions of the arrays whose new contents follow the outputs

    def __call__(self, /, *arrays: Any, **scalars: Any) -> Any:
        inputs, keywords = self.template.filled(arrays, scalars, whole=True)
        outputs = [result for _, result in results_in(self.function(*inputs, **keywords))]
        results = (*outputs, *(arrays[position] for position in self.updated))
        return bare(results) if results else None


class OnlyTopLevelGradients(Exception):
    """The backward kernel gave no gradient for the arrays inside lists, dicts and keywords."""


@dataclass(frozen=True)
class FlatBackward:
    function: Function
    template: Template
    outputs: OutputTree
    wanted: int  # gradients
    top_level: int  # of those, how many belong to arrays that are positional arguments themselves

    def __call__(self, grad_out: Any, /, *arrays: Any, **scalars: Any) -> Any:
        inputs, keywords = self.template.filled(arrays, scalars)
        returned = self.function(self.outputs.nested(grad_out), *inputs, **keywords)
        gradients = tuple(gradient for _, gradient in results_in(returned))
        if 0 < len(gradients) == self.top_level < self.wanted:
            raise OnlyTopLevelGradients
        # Where a None stands for a gradient that is due, the check should name that gradient.
        return returned if len(gradients) < self.wanted == len(as_tuple(returned)) else gradients
