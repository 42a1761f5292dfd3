"""A set's order depends on its history and on the hash seed, and a copy shares neither.

So a worker gets a stand-in that knows the order, and its changes are repeated step by step.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from operator import is_
from random import Random
from typing import Any, NoReturn

from scrapy_offparse._guards.code.sites import is_sorting
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause

_ORDERS_TRIED, _FEW_MEMBERS = 40, 32
Step = tuple[str, tuple[Any, ...]]


def _order_is_unknown() -> NoReturn:
    refuse(Cause.ORDER, "changes a set, and depends on its order")


class _Posing(type):
    """Makes a class equal to its base, for code that looks a type up."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__

    def __hash__(cls) -> int:
        return hash(cls.__base__)

    def __call__(cls: Any, *args: Any) -> Any:
        return cls.__base__(*args)


def _iterate(self: Any) -> Iterator[Any]:
    live: Iterator[Any] = self.__class__.__iter__(self)
    if len(self) < 2:
        return live
    if self._order is None and is_sorting(sys._getframe(1)):
        kinds = set(map(type, self.__class__.__iter__(self)))
        return live if kinds in ({str}, {int}) else self._give_up()
    order = self._give_up() if self._order is None else self._order
    return _while_unchanged(self, order) if isinstance(self, set) else iter(order)


def _while_unchanged(members: Any, order: tuple[Any, ...]) -> Iterator[Any]:
    for member in order:
        yield member
        if members._order is None:
            members._give_up()


def _show(self: Any) -> str:
    if not self:
        return repr(self.__class__())
    text = f"{{{', '.join(map(repr, self))}}}"
    return text if isinstance(self, set) else f"frozenset({text})"


def _copy(self: Any) -> Any:
    return self if isinstance(self, frozenset) else set.copy(self)


def _pop(self: Any) -> Any:
    if len(self) > 1:
        self._give_up()
    self._order = None
    self._steps.append(("pop", ()))
    return set.pop(self)


def _noting(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any) -> Any:
        size = len(self)
        if name.endswith(("update", "__")):
            args = tuple(_operand(self, each, is_strict=name.endswith("__")) for each in args)
        try:
            result = getattr(set, name)(self, *args)
        except TypeError:  # perhaps halfway through
            self._give_up()
        if len(self) != size or name not in ("add", "discard"):
            self._order = None
            self._steps.append((name, args))
        return result

    return method


def _operand(target: Any, value: Any, *, is_strict: bool) -> Any:
    """As it is now. A set makes room in advance for another set or a dict, and not for a list."""
    if isinstance(value, set | frozenset):
        copy = set(value)  # which must add its members in the same order
        return copy if all(map(is_, copy, value)) else target._give_up()
    if type(value) is dict:
        return dict.fromkeys(value)
    if is_strict or iter(value) is value:  # an iterator might look at the set as it changes
        target._give_up()
    return list(value)


def _update(self: Any, *operands: Any) -> None:
    for operand in operands:
        if isinstance(operand, set | frozenset | dict):
            _noting("update")(self, operand)
        else:
            for member in operand:
                self.add(member)


def _posing_as(base: type, **members: Any) -> Any:
    members.update(
        __slots__=("_order", "_steps", "_give_up"),
        __module__="builtins",
        __class__=property(lambda _: base),
        __iter__=_iterate,
        __repr__=_show,
        __reduce_ex__=lambda self, _: (base, (list(self),)),
        copy=_copy,
    )
    return _Posing(base.__name__, (base,), members)


_CHANGES = (
    *("add", "discard", "remove", "clear", "difference_update", "intersection_update"),
    *("symmetric_difference_update", "__ior__", "__iand__", "__isub__", "__ixor__"),
)
_STAND_INS = {
    set: _posing_as(set, pop=_pop, update=_update, **{name: _noting(name) for name in _CHANGES}),
    frozenset: _posing_as(frozenset),
}


def stand_in(
    base: Any,
    members: Iterable[Any],
    order: tuple[Any, ...] | None,
    give_up: Callable[[], NoReturn] = _order_is_unknown,
) -> Any:
    made = type.__call__(_STAND_INS[base], members)
    made._order, made._steps, made._give_up = order, [], give_up
    return made


def is_stand_in(value: object) -> bool:
    return type(type(value)) is _Posing


def steps_of(value: Any) -> list[Step] | None:
    """What has been done to a stand-in."""
    return value._steps if is_stand_in(value) else None


def build(base: Any, members: Iterable[Any], is_presized: bool) -> Any:
    return base(dict.fromkeys(members) if is_presized else members)


def recipe(base: Any, original: Any) -> tuple[tuple[Any, ...], bool]:
    """The arguments with which `build` is likeliest to give a set of the same order."""
    members = tuple(base.__iter__(original))
    room = sys.getsizeof(original) - sys.getsizeof(base.__new__(type(original)))
    is_presized = sys.getsizeof(base(members)) - sys.getsizeof(base()) != room
    # Of two members that collide, the first to be added has the place. A model's fields often do.
    order = members
    for seed in range(_ORDERS_TRIED if len(members) <= _FEW_MEMBERS else 0):
        if all(map(is_, build(base, order, is_presized), members)):
            return order, is_presized
        order = tuple(Random(seed).sample(members, len(members)))
    return members, is_presized
