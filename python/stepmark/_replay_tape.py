"""The Python arithmetic of a captured step, recorded so that a replay can repeat it.

While a step is captured, each number that may change is a `StandIn`, which behaves as that number
and writes what is done with it on a tape. `x * (rate / 2)` records the division, and that its
result became a tensor: an input of the graph. `if rate > 1` records the comparison and its outcome,
and `float(rate)` the value. Those two are guards: a replay is off if they come out otherwise.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

from . import _core


class UnreplayableError(Exception):
    """Says why a call cannot be a replay. It never reaches the user."""


def is_number(value: object) -> bool:
    """Whether this is an int or a float, of Python or of NumPy, or a stand-in for one."""
    kind = value.__class__
    if kind is float or kind is int:
        return True
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(kind, (numpy.integer, numpy.floating))


def same_number(a: Any, b: Any) -> bool:
    """Equality, but a NaN is the same as a NaN, and 0.0 is not the same as -0.0 or 0."""
    return type(a) is type(b) and ((a == b and a != 0) or repr(a) == repr(b))


class Tape:
    """A straight-line program. Each step calls a function on earlier values and adds one value.

    A value is known by its position. The first ones are given: the parts of the call's arguments.
    """

    def __init__(self, given: int) -> None:
        self._given = given
        self._steps: list[tuple[Callable[..., Any], tuple[int, ...]]] = []
        self.tensors: dict[int, Any] = {}
        """The tensors that numbers have become while it was open, by position."""

    @property
    def is_open(self) -> bool:
        return self in open_tapes

    def __len__(self) -> int:
        return self._given + len(self._steps)

    def add(self, function: Callable[..., Any], *operands: int) -> int:
        self._steps.append((function, operands))
        return len(self) - 1

    def constant(self, value: object) -> int:
        return self.add(lambda: value)

    def guard(self, position: int, holds: Callable[[Any], bool], complaint: str) -> None:
        def check(value: object) -> None:
            if not holds(value):
                raise UnreplayableError(complaint)

        self.add(check, position)

    def run(self, values: list[Any], end: int) -> None:
        """Adds values until there are `end` of them."""
        value_at = values.__getitem__
        for function, operands in self._steps[len(values) - self._given : end - self._given]:
            values.append(function(*map(value_at, operands)))


open_tapes: set[Tape] = set()
"""Those whose steps are being captured. While there is none, no stand-in records anything."""


def plain(value: Any) -> Any:
    """The number behind a stand-in, with no guard; anything else as it is."""
    return value._value if isinstance(value, StandIn) else value


def pinned(value: Any) -> Any:
    """The same, and from now on the step is right only for this very number."""
    if not isinstance(value, StandIn):
        return value
    number = value._value
    if value._tape.is_open and not value._is_pinned:
        value._is_pinned = True
        complaint = f"Python looks at {value._name}, which has changed"
        value._tape.guard(value._position, lambda new: same_number(new, number), complaint)
    return number


def stand_in(value: object, tape: Tape, position: int, name: str) -> StandIn:
    return (_Integer if hasattr(value, "__index__") else StandIn)(value, tape, position, name)


def position_on(tape: Tape, value: object) -> int:
    if isinstance(value, StandIn) and value._tape is tape:
        return value._position
    return tape.constant(pinned(value))


def _compute(function: Callable[..., Any], *operands: Any) -> Any:
    """Applies a pure function, and records it if all of its operands are numbers."""
    first = next((x for x in operands if isinstance(x, StandIn) and x._tape.is_open), None)
    if first is None or not all(map(is_number, operands)):
        return function(*map(pinned, operands))
    try:
        result = function(*map(plain, operands))
    except ArithmeticError:  # which the step may catch
        return function(*map(pinned, operands))
    tape, name = first._tape, first._name
    position = tape.add(function, *(position_on(tape, x) for x in operands))
    if not is_number(result):
        complaint = f"a condition on {name} has come out the other way"
        tape.guard(position, lambda new: same_number(new, result), complaint)
        return result
    kind = type(result)  # 2 ** n is an int or a float, by the sign of n
    tape.guard(position, lambda new: type(new) is kind, f"a number made from {name} changed type")
    return stand_in(result, tape, position, name)


def _recorded(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: StandIn, *others: object) -> Any:
        if others and isinstance(others[0], _core.TensorBase):
            return NotImplemented
        return _compute(function, self, *others)

    return method


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: _compute(function, other, self)


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(pinned(self), *others)


class StandIn:
    """A number, in every way but `type`. It is no subclass of float, because C code such as
    `math.cos` would then read the value without asking. Once its tape is closed it records nothing.
    """

    __slots__ = ("_is_pinned", "_name", "_position", "_tape", "_value")

    def __init__(self, value: Any, tape: Tape, position: int, name: str) -> None:
        self._value, self._tape, self._position, self._name = value, tape, position, name
        self._is_pinned = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)

    def _to_tensor(self, convert: Callable[[Any], Any]) -> Any:
        """The tensor that `convert` makes of the number. Each replay makes it anew, as an input."""
        tensor = convert(self._value)
        if not self._tape.is_open:
            return tensor
        self._tape.tensors[self._tape.add(convert, self._position)] = tensor
        return tensor.copy()  # which the step may assign to

    def _plain_if_among(self, *numbers: float) -> Any:
        return self._value if self in numbers else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        attribute = getattr(self._value, name)
        pinned(self)
        return attribute

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return sys.modules["numpy"].array(pinned(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        if method == "__call__" and not keywords:
            return _compute(ufunc, *operands)
        return getattr(ufunc, method)(*map(pinned, operands), **keywords)

    def __deepcopy__(self, memo: object) -> StandIn:
        return self

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return type(self._value), (pinned(self),)

    def __bool__(self) -> bool:
        return bool(_compute(bool, self))

    __float__, __int__, __complex__ = _pinning(float), _pinning(int), _pinning(complex)
    __repr__, __str__, __format__ = _pinning(repr), _pinning(str), _pinning(format)
    __hash__ = _pinning(hash)

    __neg__, __pos__, __abs__ = _recorded(operator.neg), _recorded(operator.pos), _recorded(abs)
    __floor__, __ceil__ = _recorded(math.floor), _recorded(math.ceil)
    __round__, __trunc__ = _recorded(round), _recorded(math.trunc)
    __eq__, __ne__ = _recorded(operator.eq), _recorded(operator.ne)
    __lt__, __le__ = _recorded(operator.lt), _recorded(operator.le)
    __gt__, __ge__ = _recorded(operator.gt), _recorded(operator.ge)
    __add__, __radd__ = _recorded(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _recorded(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _recorded(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _recorded(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = _recorded(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _recorded(operator.mod), _reflected(operator.mod)
    __divmod__, __rdivmod__ = _recorded(divmod), _reflected(divmod)
    __pow__, __rpow__ = _recorded(pow), _reflected(pow)


class _Integer(StandIn):
    """A class of its own, since having `__index__` is what makes an object an integer."""

    __slots__ = ()

    __index__, __invert__ = _pinning(operator.index), _recorded(operator.invert)
    __and__, __rand__ = _recorded(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _recorded(operator.or_), _reflected(operator.or_)
    __xor__, __rxor__ = _recorded(operator.xor), _reflected(operator.xor)
    __lshift__, __rlshift__ = _recorded(operator.lshift), _reflected(operator.lshift)
    __rshift__, __rrshift__ = _recorded(operator.rshift), _reflected(operator.rshift)
