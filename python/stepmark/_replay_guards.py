"""The Python state that a function can reach, and a quick test that none of it has changed.

The walk starts at the function and at the objects among its arguments. From a function it goes to
the closure and to the globals that the code names. From an object it goes to the attributes and
methods whose names occur in any code reached so far, as a linker finds what a program needs. The
code of Python's own library, of NumPy and of this package is not read: every attribute of their
objects counts. Reaching too much costs a capture that was not needed, and never a wrong value.
"""

from __future__ import annotations

import gc
import itertools
import operator
import os
import re
import sys
import threading
import types
import weakref
from abc import ABC
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from types import MappingProxyType
from typing import Any, Generic, NamedTuple

from ._module import Module
from ._replay_code import read_code
from ._replay_inputs import CONSTANTS
from ._replay_tape import UnreplayableError, is_number, same_number
from ._tensor import Tensor

# Past these, testing that nothing has changed would take longer than tracing most steps does.
MOST_PLACES = 50_000
MOST_ARRAY_BYTES = 1 << 20

MISSING = object()
"""What is read from a variable or an attribute that is not there."""

# The modules and functions whose results depend on something that the walk cannot see.
_IMPURE = re.compile(
    r"(time|datetime|random|secrets|uuid|posix|pathlib|_?io|numpy\.random|torch)\b.*"
    r"|numpy\.(load.*|fromfile)|os\.(getenv|urandom|listdir|path\..*)"
    r"|stepmark\.(.*\.)?(step_count|counters|get_state|get_metadata|load|load_with_metadata|save)"
)

# Code with one of these names can get at any attribute.
_REFLECTION = frozenset({"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"})

# Objects that only hold others, and cannot be changed.
_WRAPPERS = (
    tuple,
    frozenset,
    slice,
    partial,
    property,
    staticmethod,
    classmethod,
    MappingProxyType,
)

# Special methods that are followed only if the code may call them, since they name every field.
_CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})
_SELDOM_CALLED = frozenset({"__repr__", "__str__", "__eq__"})

# Library classes that read no attribute of a subclass, but for the members of a Module.
_PLAIN_BASES = frozenset({object, ABC, Generic, Module})


class Unwalked:
    """The base of objects whose state no step depends on."""


def _is_library(module: object) -> bool:
    """A user's file may have the name of one of Python's own modules, such as trace.py."""
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in ("numpy", "stepmark")
    path = getattr(sys.modules.get(package), "__file__", None)
    return path is None or path.startswith(os.path.dirname(os.__file__))


def _is_impure(value: object) -> bool:
    is_named = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
    named: Any = value if is_named else type(value)
    return bool(_IMPURE.fullmatch(f"{named.__module__}.{named.__name__}"))


def _has_state_in_c(kind: type) -> bool:
    """A type with its own hash is taken to be immutable, and one that can be called to be pure."""
    constructors = ((base, vars(base).get("__new__")) for base in kind.__mro__)
    base = next(base for base, new in constructors if isinstance(new, types.BuiltinFunctionType))
    is_plain = base in (object, types.SimpleNamespace, threading.local) or "__call__" in vars(base)
    return not is_plain and vars(base).get("__hash__") is None


def _hidden(name: str) -> UnreplayableError:
    return UnreplayableError(f"it uses {name}, whose state cannot be seen")


def _is_same(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) is tuple:
        return len(old) == len(new) and all(map(_is_same, old, new))
    if is_number(old):
        return same_number(old, new)
    return (type(old) in CONSTANTS or type(old) is types.MethodType) and old == new


def _holds_members(value: object) -> bool:
    """Whether `Module.parameters` and its like may find something here."""
    if isinstance(value, dict | list | tuple):
        children = value.values() if isinstance(value, dict) else value
        return any(isinstance(child, Tensor | Module | dict | list | tuple) for child in children)
    return isinstance(value, Tensor | Module)


def _holds_tensors(value: Any) -> bool:
    children = value.values() if isinstance(value, dict) else value
    return not isinstance(value, int) and any(isinstance(child, Tensor) for child in children)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _array_contents(array: Any) -> object:
    with memoryview(array) as view:
        return view.format, view.shape, view.tobytes()


class Place(NamedTuple):
    """A variable, an attribute or an item."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]


def _item(name: str, items: Any, key: object) -> Place:
    """It may be read only while the outline of `items` is the same, unless that is a dict."""
    is_dict = isinstance(items, dict)
    read = partial(dict.get, items, key, MISSING) if is_dict else partial(items.__getitem__, key)
    return Place(name, read, partial(operator.setitem, items, key))


class _Outline(NamedTuple):
    """All but the values of a container: its keys or its length. For an array, its bytes."""

    name: str
    container: object
    read: Callable[[], object]


class Snapshot:
    """What the places that a function can reach held at one moment.

    A place for which `is_input(name, value)` is true may hold something else at each call. It is
    only listed, in `inputs`, and what it holds is not walked.
    """

    def __init__(self, roots: dict[str, object], is_input: Callable[[str, object], bool]) -> None:
        walk = _Walk(roots, is_input)
        self.inputs, self.names, self.logs = walk.inputs, walk.names, walk.logs
        self.reached, self.array_bytes, self.tensors = walk.reached, walk.array_bytes, walk.tensors
        self._places, self._values = walk.places, walk.values
        self._outlines = walk.outlines
        self._read_places = [place.read for place in self._places]
        self._read_outlines = [outline.read for outline in self._outlines]
        self._shapes = list(map(operator.call, self._read_outlines))

    def check(self) -> None:
        """Raises, with the name of what has changed. This runs at every replay."""
        if list(map(operator.call, self._read_outlines)) != self._shapes:
            raise UnreplayableError(f"{next(iter(self.reshaped()), 'something')} has changed")
        if not all(map(operator.is_, map(operator.call, self._read_places), self._values)):
            for place, _, _ in self.changes():
                raise UnreplayableError(f"{place.name} has changed")

    def reshaped(self) -> dict[str, object]:
        """The containers whose keys or length have changed, and the arrays that were written to."""
        pairs = zip(self._outlines, self._shapes, strict=True)
        return {each.name: each.container for each, shape in pairs if each.read() != shape}

    def changes(self) -> Iterator[tuple[Place, Any, Any]]:
        """Each place that holds something else by now, with what it held and what it holds."""
        for place, old in zip(self._places, self._values, strict=True):
            try:
                new = place.read()
            except IndexError:  # of a list that is shorter now
                continue
            if not _is_same(old, new):
                yield place, old, new


class _Walk:
    """Breadth first, so that each place is named by a short path, such as `model.0.training`."""

    def __init__(self, roots: dict[str, object], is_input: Callable[[str, object], bool]) -> None:
        self.places: list[Place] = []
        self.values: list[Any] = []
        self.inputs: list[Place] = []
        self.outlines: list[_Outline] = []
        self.logs: dict[str, Any] = {}
        self.names: set[str] = {"forward", "training"}  # which Module's own code uses
        self.reached: set[int] = set()
        self.array_bytes = 0
        self.tensors: list[Tensor] = []
        self._is_input = is_input
        self._known: set[tuple[int, object]] = set()
        self._unnamed: dict[str, list[Place]] = defaultdict(list)
        self._libraries: list[types.ModuleType] = []  # of which it may take any named attribute
        self._queue = deque(roots.items())
        while self._queue:
            name, value = self._queue.popleft()
            try:
                self._visit(name, value)
            except UnreplayableError:
                raise
            except Exception as error:  # such as from a proxy that objects to being looked at
                raise _hidden(name) from error
        for module, name in itertools.product(self._libraries, sorted(self.names)):
            if _IMPURE.fullmatch(f"{module.__name__}.{name}") and name in dir(module):
                raise _hidden(f"{module.__name__}.{name}")

    def _is_new(self, holder: object, key: object) -> bool:
        known = len(self._known)
        self._known.add((id(holder), key))
        return len(self._known) > known

    def _add(self, place: Place, *, visits: bool = True) -> None:
        value = place.read()
        if self._is_input(place.name, value):
            self.inputs.append(place)
            return
        self._make_room(place.name, 1)
        self.places.append(place)
        self.values.append(value)
        if visits:
            self._queue.append((place.name, value))

    def _make_room(self, name: str, count: int) -> None:
        if len(self.places) + count > MOST_PLACES:
            raise UnreplayableError(f"with {name} it reaches more than {MOST_PLACES} values")

    def _add_if_named(self, attribute: str, place: Place) -> None:
        if attribute in self.names or not _REFLECTION.isdisjoint(self.names):
            self._add(place)
        else:
            self._unnamed[attribute].append(place)

    def _add_names(self, names: frozenset[str]) -> None:
        self.names |= names
        for name in list(self._unnamed):
            if name in names or not _REFLECTION.isdisjoint(names):
                for place in self._unnamed.pop(name):
                    self._add(place)

    def _visit(self, name: str, value: Any) -> None:
        if type(value) in CONSTANTS or is_number(value) or id(value) in self.reached:
            return
        self.reached.add(id(value))
        if isinstance(value, Tensor):
            self.tensors.append(value)
            if not _is_library(type(value).__module__):
                self._visit_object(name, value)
        elif isinstance(value, Unwalked) or type(value).__module__ == "contextlib":
            pass  # such as `no_grad()` as a decorator, whose generator is made anew for each call
        elif _is_impure(value) or isinstance(value, Iterator):
            raise _hidden(name)
        elif isinstance(value, types.FunctionType):
            self._visit_function(name, value)
        elif isinstance(value, type):
            self._visit_class(value, is_called=True, is_whole=False)
        elif isinstance(value, types.ModuleType):
            if _is_library(value.__name__):
                self._libraries.append(value)
            else:
                self._visit_attributes(name, vars(value), is_whole=False)
        else:
            self._visit_contents(name, value)
            if type(value) not in (tuple, list, dict):
                self._visit_object(name, value)

    def _visit_contents(self, name: str, value: Any) -> None:
        if isinstance(value, types.MethodType):
            self._queue.extend([("self", value.__self__), (name, value.__func__)])
        elif isinstance(value, _WRAPPERS):
            self._queue.extend((name, part) for part in gc.get_referents(value))
        elif isinstance(value, types.BuiltinMethodType):
            self._queue.append((name, value.__self__))
        elif isinstance(value, dict | list | deque):
            self._make_room(name, len(value))
            is_dict = isinstance(value, dict)
            self.outlines.append(_Outline(name, value, partial(list if is_dict else len, value)))
            for key in list(value) if is_dict else range(len(value)):
                if self._is_new(value, key):
                    self._add(_item(f"{name}[{key!r}]", value, key))
        elif isinstance(value, set):
            self._make_room(name, len(value))
            self.outlines.append(_Outline(name, value, value.copy))
            self._queue.extend((name, member) for member in value)
        elif isinstance(value, bytearray | memoryview) or hasattr(type(value), "itemsize"):
            self._visit_array(name, value)
        elif isinstance(value, weakref.ref):
            self._queue.append((name, value()))
        elif _has_state_in_c(type(value)):
            raise _hidden(name)

    def _visit_array(self, name: str, array: Any) -> None:
        if not hasattr(type(array), "__setitem__"):  # a dtype or a scalar of NumPy's
            return
        with memoryview(array) as view:
            self.array_bytes += view.nbytes
        if self.array_bytes > MOST_ARRAY_BYTES:
            raise UnreplayableError(
                f"with {name} it reaches more than {MOST_ARRAY_BYTES} bytes of arrays; "
                "pass them as arguments, or make them tensors"
            )
        self.outlines.append(_Outline(name, array, partial(_array_contents, array)))

    def _visit_object(self, name: str, value: object) -> None:
        kind = type(value)
        is_whole = any(_is_library(base.__module__) for base in set(kind.__mro__) - _PLAIN_BASES)
        self._visit_class(kind, is_called=False, is_whole=is_whole)
        if kind.__dictoffset__:
            attributes = vars(value)
            self.outlines.append(_Outline(name, attributes, partial(list, attributes)))
            self._visit_attributes(name, attributes, is_whole, isinstance(value, Module))
        for base in kind.__mro__:
            for key, slot in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(slot, types.MemberDescriptorType):
                    read = partial(getattr, value, key, MISSING)
                    self._add(Place(f"{name}.{key}", read, partial(slot.__set__, value)))

    def _visit_attributes(
        self, name: str, attributes: dict[str, Any], is_whole: bool, is_module: bool = False
    ) -> None:
        for key, value in list(attributes.items()):
            if key == "__builtins__" or not self._is_new(attributes, key):
                continue
            place = _item(f"{name}.{key}", attributes, key)
            if is_whole or (is_module and _holds_members(value)):
                self._add(place)
            else:
                self._add_if_named(key, place)

    def _visit_class(self, kind: type, *, is_called: bool, is_whole: bool) -> None:
        """Only a class that the code can call needs its constructor, which names every field."""
        for base in kind.__mro__:
            if _is_library(base.__module__) or not self._is_new(base, (is_called, is_whole)):
                continue
            for key, value in list(vars(base).items()):
                is_special = key.startswith("__") and key.endswith("__")
                if is_special and not isinstance(value, types.FunctionType | staticmethod):
                    continue
                if key in _CONSTRUCTORS and not is_called:
                    continue
                if not self._is_new(base, key):
                    continue
                read = partial(vars(base).get, key, MISSING)
                place = Place(f"{base.__name__}.{key}", read, partial(setattr, base, key))
                if (is_special and key not in _SELDOM_CALLED) or is_whole:
                    self._add(place)
                else:
                    self._add_if_named(key, place)

    def _visit_function(self, name: str, function: types.FunctionType) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells.pop("__class__", None)  # which super() uses
        if _is_library(function.__globals__.get("__name__")):
            # Such a function may wrap one of the user's, as the result of `grad` does.
            self._queue.extend((name, _contents(cell)) for cell in cells.values())
            self._queue.append((name, vars(function).get("__wrapped__")))
            return
        code = read_code(function.__code__)
        self._add_names(code.names)
        self._visit_attributes(name, vars(function), is_whole=False)
        self._queue.extend([(name, function.__defaults__), (name, function.__kwdefaults__)])
        for module in code.imports:
            if _IMPURE.fullmatch(module):
                raise _hidden(module)
            self._queue.append((module, sys.modules.get(module)))
        for variable in (*code.variables, *sorted(code.logs)):
            if cell := cells.get(variable):
                write = partial(setattr, cell, "cell_contents")
                holder: object = cell
                place = Place(variable, partial(_contents, cell), write)
            else:
                holder = function.__globals__
                place = _item(variable, holder, variable)
            if not (variable in code.logs and self._is_log(variable, place.read())):
                self._visit_variable(holder, place, code.variables.get(variable, set()))

    def _is_log(self, name: str, value: Any) -> bool:
        if not isinstance(value, int | list | dict) or _holds_tensors(value):
            return False
        self.logs[name] = value
        return True

    def _visit_variable(self, holder: object, place: Place, chains: set[tuple[str, ...]]) -> None:
        """Follows only the attributes that the code takes of a module, as in np.random.rand."""
        value = place.read()
        if value is MISSING and place.name in ("open", "input"):
            raise _hidden(place.name)
        is_module = isinstance(value, types.ModuleType)
        if self._is_new(holder, place.name.rpartition(".")[2]):
            self._add(place, visits=not is_module)
        if is_module:
            if () in chains:
                self._queue.append((place.name, value))
            for first in sorted({chain[0] for chain in chains if chain}):
                if _IMPURE.fullmatch(f"{value.__name__}.{first}"):
                    raise _hidden(f"{place.name}.{first}")
                getattr(value, first, None)  # which a module may load on first use
                inner = _item(f"{place.name}.{first}", vars(value), first)
                rest = {chain[1:] for chain in chains if chain[:1] == (first,)}
                self._visit_variable(vars(value), inner, rest)
