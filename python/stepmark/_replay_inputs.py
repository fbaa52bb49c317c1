"""The inputs of a replayed call: its arguments, taken apart into what may change and what may not.

A tree is a tuple, list, dict or record of trees, or else a leaf. A record is a dataclass with no
methods, or a SimpleNamespace. A leaf is a tensor, an array, a number, a constant such as a string,
or any other object, which is known by its identity.
"""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict
from types import EllipsisType, FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any

from . import _core
from ._devices import Device, resolve
from ._dtypes import DType
from ._exchange import from_host
from ._gradient import scopes
from ._module import Module
from ._replay_tape import StandIn, Tape, is_number, pinned, plain, stand_in
from ._tensor import Tensor

CONSTANTS = frozenset({NoneType, EllipsisType, bool, str, bytes, range, DType, Device})


@functools.lru_cache(maxsize=256)
def _is_record(kind: type) -> bool:
    if not hasattr(kind, "__dataclass_fields__") or not kind.__dictoffset__:
        return kind is SimpleNamespace
    members = (member for base in kind.__mro__ for member in vars(base).items())
    methods = (name for name, value in members if isinstance(value, FunctionType))
    return not issubclass(kind, Module) and all(name.startswith("__") for name in methods)


def is_tuple(value: object) -> bool:
    kind = type(value)
    return kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def make_tuple(kind: Any, *items: object) -> Any:
    return items if kind is tuple else kind._make(items)


def items_of(value: Any) -> Any:
    """The list or dict that holds the children of a tree that can be changed, or else None."""
    kind: type = type(value)
    if kind in (list, dict, OrderedDict, defaultdict):
        return value
    return vars(value) if _is_record(kind) else None


def entries(items: Any) -> dict[Any, Any]:
    return dict(items if isinstance(items, dict) else enumerate(items))


def without_stand_ins(tree: Any, seen: set[int], old: set[int]) -> Any:
    """Puts plain numbers back, in place but for tuples, and also in objects that are not `old`."""
    if isinstance(tree, StandIn):
        return plain(tree)
    if is_tuple(tree):
        children = [without_stand_ins(child, seen, old) for child in tree]
        is_same = all(new is old for new, old in zip(children, tree, strict=True))
        return tree if is_same else make_tuple(type(tree), *children)
    items = items_of(tree)
    if items is None and id(tree) not in old and not isinstance(tree, type | ModuleType):
        items = vars(tree) if type(tree).__dictoffset__ else None
    if items is not None and id(tree) not in seen:
        seen.add(id(tree))
        for key, child in entries(items).items():
            if (new := without_stand_ins(child, seen, old)) is not child:
                items[key] = new
    return tree


def _is_array(value: Any) -> bool:
    kind = getattr(value.dtype, "kind", "f") if hasattr(type(value), "__dlpack__") else "O"
    return kind in "biuf"


class Inputs:
    """Some trees, flattened. Two calls whose `form` is equal differ only in their `parts`."""

    def __init__(self) -> None:
        self.form: list[object] = []
        self.parts: list[Any] = []
        """The numbers, and once each the tensors, the lists, dicts and records, and the objects."""
        self.positions: dict[int, int] = {}
        """Of each part but the numbers, by its id. An array's is that of its tensor."""
        self.numbers: list[int] = []
        self.tensors: list[int] = []
        self.arrays: list[int] = []
        self.objects: list[int] = []

    def _add_part(self, value: object, group: list[int] | None = None) -> None:
        if group is not None:
            group.append(len(self.parts))
        if group is not self.numbers:
            self.positions[id(value)] = len(self.parts)
        self.parts.append(value)

    def add(self, tree: Any, *, with_arrays: bool = False) -> None:
        kind = tree.__class__
        if kind in CONSTANTS:
            self.form.append((kind, tree))
        elif id(tree) in self.positions:
            self.form.append(self.positions[id(tree)])
        elif isinstance(tree, Tensor) and (tensor_type := _type_of(tree)):
            self.form.append(tensor_type)
            self._add_part(tree, self.tensors)
        elif is_number(tree):
            self.form.append(kind)
            self._add_part(plain(tree), self.numbers)
        elif is_tuple(tree):
            self.form.append((kind, len(tree)))
            for child in tree:
                self.add(child, with_arrays=with_arrays)
        elif (items := items_of(tree)) is not None:
            is_list = kind is list
            self.form.append((kind, len(items) if is_list else tuple(items)))
            self._add_part(tree)
            for child in items if is_list else items.values():
                self.add(child, with_arrays=with_arrays)
        elif with_arrays and not isinstance(tree, Tensor) and _is_array(tree):
            self.form.append("array")
            self._add_part(tree, self.arrays)
        elif kind is slice and all(type(x) in (int, NoneType) for x in tree.__reduce__()[1]):
            self.form.append(repr(tree))
        else:
            # A method is a new object each time that it is looked up.
            objects = (tree.__self__, tree.__func__) if kind is MethodType else (tree,)
            self.form.append((kind, *map(id, objects)))
            for each in objects:
                if id(each) not in self.positions:
                    self._add_part(each, self.objects)

    def continued(self) -> Inputs:
        """The same parts, for more trees to be added. The new `form` is of those alone."""
        more = Inputs()
        more.parts += self.parts
        more.positions |= self.positions
        more.numbers += self.numbers
        more.tensors += self.tensors
        more.objects += self.objects
        return more


def _type_of(x: Tensor) -> tuple[object, ...] | None:
    """None for one with attributes, or with an error that the step raises only if it uses it."""
    if type(x).__dictoffset__:
        return None
    try:
        return type(x), _core.device_of(x), _core.dtype_of(x), _core.shape_of(x)
    except Exception:
        return None


def is_data(tree: object) -> bool:
    """Whether a tree has tensors or numbers, and no other objects."""
    inputs = Inputs()
    inputs.add(tree)
    return bool(inputs.tensors or inputs.numbers) and not inputs.objects


class Call:
    """The arguments of one call. Its arrays become tensors, on the device of its first tensor."""

    def __init__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.arguments, self.keywords = arguments, keywords
        self.inputs = inputs = Inputs()
        inputs.form += (resolve(None), scopes.no_grad_depth > 0, len(arguments), tuple(keywords))
        for argument in (*arguments, *keywords.values()):
            inputs.add(argument, with_arrays=True)
        for position in inputs.arrays:
            device = inputs.parts[inputs.tensors[0]].device if inputs.tensors else None
            tensor = inputs.parts[position] = from_host(inputs.parts[position], None, device)
            inputs.positions[id(tensor)] = position
            inputs.form.append(_type_of(tensor))
            inputs.tensors.append(position)


class Loan:
    """Puts tensors in the place of arrays, and with a tape stand-ins in the place of numbers.

    Lists, dicts and records are changed in place, so that the function gets the caller's own
    objects and can write to them. The trees must be lent in the order in which they were flattened.
    """

    def __init__(
        self, inputs: Inputs, tape: Tape | None = None, *, pins_numbers: bool = False
    ) -> None:
        self._inputs, self._tape, self._pins_numbers = inputs, tape, pins_numbers
        self._numbers = iter(inputs.numbers)
        self._containers: dict[int, tuple[dict[Any, Any], dict[Any, Any]]] = {}

    def lend(self, tree: Any, name: str) -> Any:
        if is_number(tree):
            position = next(self._numbers)
            if self._tape is None:
                return tree
            number = stand_in(plain(tree), self._tape, position, name)
            return pinned(number) if self._pins_numbers else number
        if is_tuple(tree):
            children = (self.lend(child, f"{name}[{i}]") for i, child in enumerate(tree))
            return make_tuple(type(tree), *children)
        if id(tree) not in self._inputs.positions:
            return tree
        position = self._inputs.positions[id(tree)]
        if (items := items_of(tree)) is not None and position not in self._containers:
            originals, lent = self._containers[position] = entries(items), {}
            for key, child in originals.items():
                items[key] = lent[key] = self.lend(child, f"{name}[{key!r}]")
        return self._inputs.parts[position]

    def lend_arguments(self, call: Call) -> tuple[list[Any], dict[str, Any]]:
        return (
            [self.lend(value, f"argument {i}") for i, value in enumerate(call.arguments)],
            {key: self.lend(value, f"argument {key}") for key, value in call.keywords.items()},
        )

    def take_back(self) -> dict[int, dict[Any, Any] | None]:
        """Restores each entry that the function left alone, and tells of the others.

        For the position of each container that was written to, it gives the new entries; or None,
        if they do not say all that happened.
        """
        written: dict[int, dict[Any, Any] | None] = {}
        for position, (originals, lent) in self._containers.items():
            items = items_of(self._inputs.parts[position])
            present, new = entries(items), {}
            for key, value in present.items():
                if key in lent and value is lent[key]:
                    items[key] = originals[key]
                else:
                    new[key] = value
            keys = list(present)[: len(lent)] if isinstance(items, dict) else list(present)
            if new or keys != list(lent):
                written[position] = new if keys == list(lent) else None
        return written
