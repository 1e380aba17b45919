"""Sorts the arguments of a user's call into the named arrays and scalars of a Case."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from optest.model import trees
from optest.model.arguments import Argument, IndexRules, Role, Scalar, dense_steps, packed_steps
from optest.model.case import Case, Function
from optest.model.quantized import Quantized
from optest.model.rounding import NDArray
from optest.model.wrappers import Fixed, Indices, InOut, Offsets, OneOf, Wrapper
from optest.running.bridge import Bridge
from optest.running.buffers import Buffer, layout_with
from optest.running.calling import Slot, Template
from optest.running.library import Library, address_of, place_of
from optest_kernels.core.contract import GRAD_OUT, Contract
from optest_kernels.core.dtypes import ALL_DTYPES, Shape, is_floating

from .quantized import Decoding, as_parts

STATE_KEYWORD = "module state"  # under which a module gets its tensors; no real keyword has a space
_ROLES = {InOut: Role.IN_OUT, Fixed: Role.FIXED, Indices: Role.INDICES, Offsets: Role.OFFSETS}


class Signature:
    """The arguments of one call. `names` are those of the positional ones."""

    def __init__(
        self,
        inputs: Sequence[Any],
        keywords: Mapping[str, Any],
        names: Sequence[str],
        *,
        keywords_are_scalars: bool = False,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        self._arguments: list[Argument] = []
        self._scalars: list[Scalar] = []
        self.quantized: dict[int, Quantized] = {}  # by the position of its codes
        self.originals: list[Any] = []  # the arrays, in the user's own library
        self.owners: list[int | str] = []  # by array: the position or keyword that holds it
        self.paths: dict[int, trees.Path] = {}  # by array: where it stands within its owner
        # A NumPy integer beside real arrays is a size or an axis, as np.prod(shape) gives.
        self._has_arrays = any(is_array(x) and not _is_integer(x) for x in inputs) or bool(keywords)
        self._names = tuple(names)
        self.template = Template(
            tuple(self._slots(at, names[at], x) for at, x in enumerate(inputs)),
            {
                k: self._scalar(k, x) if keywords_are_scalars else self._slots(k, k, x)
                for k, x in keywords.items()
            },
        )
        if state:
            own = len(self._arguments)
            slots = {name: self._slots(name, name, tensor) for name, tensor in state.items()}
            self.template = Template(
                self.template.inputs, {**self.template.keywords, STATE_KEYWORD: slots}
            )
            self._arguments[own:] = [
                dataclasses.replace(x, is_state=True) for x in self._arguments[own:]
            ]
        self.bridge = Bridge(self.originals)
        self.scalars = tuple(self._scalars)
        self.inputs = tuple(argument.values for argument in self._arguments)
        self.updated = tuple(i for i, x in enumerate(self._arguments) if x.role is Role.IN_OUT)

    def differentiable(self) -> list[int]:
        free = (i for i, x in enumerate(self._arguments) if x.role in (Role.DATA, Role.IN_OUT))
        return [i for i in free if self._arguments[i].format]

    def is_top_level(self, position: int) -> bool:
        return isinstance(self.owners[position], int) and not self.paths[position]

    def notes(self) -> list[str]:
        """On arrays that stand where no probe reaches: in an object, or in an unknown dtype."""
        names = [
            scalar.name
            for scalar in self.scalars
            if _is_foreign(scalar.value)
            or (
                dataclasses.is_dataclass(scalar.value) and any(map(is_array, _fields(scalar.value)))
            )
        ]
        return [
            f"The arrays in {', '.join(names)} were passed on as they are, and not probed"
        ] * bool(names)

    def is_frozen(self, position: int) -> bool:
        """Whether the array is a module's buffer, or a parameter that it does not train."""
        return self._arguments[position].is_state and not self.originals[position].requires_grad

    def arrays_of(self, owner: int | str) -> list[int]:
        """The arrays at a position, under a keyword, or of a name."""
        if owner in self._names:
            owner = self._names.index(str(owner))
        named = [i for i, x in enumerate(self._arguments) if x.name == owner]
        return [i for i, each in enumerate(self.owners) if each == owner] or named

    def arguments(self, contract: Contract, *, backward: bool) -> tuple[Argument, ...]:
        """The arrays as a kernel with this contract gets them."""
        if contract.domains is not None and len(contract.domains) != len(self._names):
            raise ValueError(
                f"domain lists {len(contract.domains)} range(s) for {len(self._names)} input(s)"
            )
        has_floats = any(x.format for x in self._arguments)
        clobbered = self.clobbered(contract)
        arguments = []
        for i, (argument, owner) in enumerate(zip(self._arguments, self.owners, strict=True)):
            if contract.domains is not None:
                domain = contract.domains[owner] if isinstance(owner, int) else None
            else:  # one range for all means the data, not the indices or labels beside them
                is_data = not argument.is_state and (argument.format or not has_floats)
                domain = contract.domain if is_data else None
            steps = None if contract.layout == "contiguous" else argument.steps
            if steps and "strided" in contract.skip_probes:
                steps = packed_steps(argument.values.shape, steps)
            argument = dataclasses.replace(
                argument, steps=steps, domain=domain, clobbered=i in clobbered
            )
            if backward and argument.role is Role.IN_OUT:  # an update is no part of a gradient
                argument = dataclasses.replace(argument, role=Role.DATA, clobbered=True)
            arguments.append(argument)
        return tuple(arguments)

    def clobbered(self, contract: Contract) -> set[int]:
        return {i for owner in contract.clobbers for i in self.arrays_of(owner)}

    def written(self, contract: Contract) -> list[int]:
        """The arrays that the kernel may write to."""
        return sorted({*self.updated, *self.clobbered(contract)})

    def require_clobberable(self, contract: Contract, *, backward: bool) -> None:
        for owner in contract.clobbers:
            if not (self.arrays_of(owner) or (backward and owner == GRAD_OUT)):
                known = [*dict.fromkeys(self.owners), *[GRAD_OUT] * backward]
                raise ValueError(f"clobbers names {owner!r}, but the arrays are at {known}")

    def call_of(self, case: Case) -> tuple[list[Any], dict[str, Any]]:
        """The inputs and keywords, on NumPy arrays, from which this case would be built."""
        scalars = {
            each.name: OneOf(each.value, *(x for x in each.choices if x is not each.value))
            if each.choices and case.probed
            else each.value
            for each in case.scalars
        }
        arrays: list[Any] = [_wrapped(each) for each in case.arguments]
        for at, given in self.quantized.items():
            arrays[at] = given.holding(arrays[at:][: len(given.parts())])
        return self.template.filled(arrays, scalars, whole=True)

    def libraries(self) -> list[str | None]:
        """By array: its library and device, as `sent_to` takes them; None for NumPy."""
        return [address_of(place) if place else None for place in self.bridge.places]

    def _scalar(self, name: str, value: Any) -> Slot:
        is_choice = isinstance(value, OneOf)
        self._scalars.append(
            Scalar(name, value.choices[0], value.choices) if is_choice else Scalar(name, value)
        )
        return Slot(name)

    def _slots(self, owner: int | str, name: str, value: Any) -> Any:
        """`value`, with a Slot in place of each array and of each part that holds none."""

        def slot(path: trees.Path, leaf: Any) -> Slot:
            spelt = trees.spelt(name, path)
            if isinstance(leaf, Quantized):
                return self._quantized(owner, spelt, leaf)
            is_size = _is_integer(leaf) and (self._has_arrays or bool(path))
            if is_size or not _is_array_argument(leaf, spelt) or (path and _is_foreign(leaf)):
                return self._scalar(spelt, leaf)
            self.paths[len(self.owners)] = path
            self.owners.append(owner)
            self.originals.append(leaf.value if isinstance(leaf, Wrapper) else leaf)
            self._arguments.append(_argument(spelt, leaf))
            return Slot(len(self.owners) - 1)

        def is_leaf(node: Any) -> bool:
            found = (leaf for _, leaf in trees.leaves(node, name))
            return not any(
                isinstance(x, OneOf | Wrapper | Quantized) or (is_array(x) and not _is_integer(x))
                for x in found
            )

        return trees.mapped(slot, value, name, is_leaf)

    def _quantized(self, owner: int | str, name: str, given: Quantized) -> Slot:
        parts, first = given.parts(), len(self._arguments)
        for part, array in parts.items():
            if not is_array(array):
                found = type(array).__name__
                raise TypeError(f"{name}: optest.Quantized takes an array as {part}, not {found}")
        arrays = [_argument(f"{name}.{part}", array) for part, array in parts.items()]
        self._arguments += as_parts(name, given, arrays)
        self.owners += [owner] * len(parts)
        self.originals += parts.values()
        self.quantized[first] = given
        return Slot(first, len(parts))

    def decoding(self, reference: Function) -> Function:
        """`reference` takes flat arrays, of which it reads one for each Quantized."""
        return Decoding(reference, self._arguments) if self.quantized else reference


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) or place_of(value) is not None


def _is_integer(value: Any) -> bool:
    return isinstance(value, np.integer | np.bool_)


def _is_foreign(value: Any) -> bool:
    """An array of complex numbers, text or objects."""
    dtype = getattr(value, "dtype", None) if is_array(value) else None
    return getattr(dtype, "kind", "f") in "cOSU" or "complex" in str(dtype)


def _fields(instance: Any) -> list[Any]:
    return [getattr(instance, field.name, None) for field in dataclasses.fields(instance)]


def _is_array_argument(leaf: Any, name: str) -> bool:
    if isinstance(leaf, Wrapper) and not is_array(leaf.value):
        found = type(leaf.value).__name__
        raise TypeError(f"{name}: optest.{type(leaf).__name__} takes an array, not {found}")
    return isinstance(leaf, Wrapper) or is_array(leaf)


def _argument(name: str, given: Any) -> Argument:
    original = given.value if isinstance(given, Wrapper) else given
    place = place_of(original)
    array = np.asarray(place.to_host(original) if place else original)
    native = array.dtype.newbyteorder("=") if array.dtype.byteorder in "<>" else array.dtype
    if native not in ALL_DTYPES:
        raise TypeError(
            f"{name} has dtype {array.dtype}; the checker takes {', '.join(map(str, ALL_DTYPES))}"
        )
    steps = place.steps(original) if isinstance(place, Library) else _steps(original)
    is_dense = steps is None or all(
        step == dense or length < 2
        for step, dense, length in zip(steps, dense_steps(array.shape), array.shape, strict=True)
    )
    argument = Argument(
        name,
        np.asarray(array, native, order="C"),
        _ROLES.get(type(given), Role.DATA),
        None if is_dense or not array.size else steps,
    )
    if isinstance(given, Indices):
        rules = IndexRules(given.limit, given.ignore, bool(given.unique))
        argument = dataclasses.replace(argument, indices=rules)
    if argument.role in (Role.INDICES, Role.OFFSETS):
        _require_as_declared(argument)
    if argument.role is Role.IN_OUT and isinstance(place, Library) and not place.mutable:
        raise TypeError(f"{name}: JAX arrays are immutable, so one cannot be InOut")
    return argument


def _steps(array: Any) -> Shape | None:
    strides = getattr(array, "strides", None)
    if strides is None:
        return None
    if any(stride % array.itemsize for stride in strides):  # a field of a record array
        return packed_steps(array.shape, strides)
    return tuple(stride // array.itemsize for stride in strides)


def _require_as_declared(argument: Argument) -> None:
    name, values, rules = argument.name, argument.values, argument.indices
    if is_floating(values.dtype) or values.dtype.kind == "b":
        raise TypeError(f"{name}: {argument.role.name.lower()} are integers, not {values.dtype}")
    if argument.role is Role.OFFSETS:
        if values.ndim != 1 or (values[1:] < values[:-1]).any():
            raise ValueError(f"{name}: optest.Offsets takes one axis of values that never fall")
        return
    used = values[values != rules.ignore]
    if rules.limit is not None and ((used < 0) | (used >= rules.limit)).any():
        raise ValueError(
            f"{name} runs from {used.min()} to {used.max()}, but its limit is {rules.limit}"
        )
    rows = values.reshape(-1, values.shape[-1]) if values.size and values.ndim else ()
    if rules.unique and any(np.unique(x := row[row != rules.ignore]).size < x.size for row in rows):
        raise ValueError(f"{name} is declared unique, but holds an index twice")


def _wrapped(argument: Argument) -> NDArray | Wrapper:
    array = argument.values
    if argument.steps is not None:
        array = Buffer.holding(array, layout_with(argument.steps)).array
    if argument.role is Role.INDICES:
        return Indices(array, **vars(argument.indices))
    wrappers = {role: wrapper for wrapper, role in _ROLES.items()}
    return wrappers[argument.role](array) if argument.role in wrappers else array
