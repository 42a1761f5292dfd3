"""A set's order depends on its history and on the hash seed, and a copy shares neither.

So a worker gets a stand-in that knows the order, and notes each member that is added or discarded.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from operator import is_
from random import Random
from typing import Any, NoReturn

from scrapy_offparse._compat import memory
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause

_ORDERS_TRIED, _FEW_MEMBERS = 40, 32
Step = tuple[str, Any]


def _order_is_unknown() -> NoReturn:
    refuse(Cause.ORDER, "changes a set in a way that its order may depend on")


class _Posing(type):
    """Makes a class equal to its base, for code that looks a type up."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__

    def __hash__(cls) -> int:
        return hash(cls.__base__)

    def __call__(cls: Any, *args: Any) -> Any:
        return cls.__base__(*args)


def _iterate(self: Any) -> Iterator[Any]:
    if len(self) < 2:
        return self.__class__.__iter__(self)  # type: ignore[no-any-return]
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


def _noting(name: str) -> Callable[..., Any]:
    def method(self: Any, member: Any, /) -> None:
        size = len(self)
        getattr(set, name)(self, member)
        if len(self) != size:
            self._order = None
            self._steps.append((name, member))

    return method


def _update(self: Any, *operands: Any) -> None:
    for operand in operands:
        # A set makes room in advance for another set or a dict, which changes its order.
        for member in self._give_up() if isinstance(operand, set | frozenset | dict) else operand:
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


_OTHER_CHANGES = (
    *("pop", "clear", "difference_update", "intersection_update", "symmetric_difference_update"),
    *("__ior__", "__iand__", "__isub__", "__ixor__"),
)
_STAND_INS = {
    set: _posing_as(
        set,
        update=_update,
        **{name: _noting(name) for name in ("add", "discard", "remove")},
        **dict.fromkeys(_OTHER_CHANGES, lambda self, *_: self._give_up()),
    ),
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


def grows_like_its_copy(original: set[Any]) -> bool:
    """Where a new member goes depends on the size of the table, and on the gaps in it."""
    copy = build(set, set.__iter__(original), _is_presized(set, original))
    return _room(set, copy) == _room(set, original) and not memory.has_gaps(original)


def _room(base: Any, members: Any) -> int:
    return sys.getsizeof(members) - sys.getsizeof(base.__new__(type(members)))


def _is_presized(base: Any, original: Any) -> bool:
    return _room(base, base(base.__iter__(original))) != _room(base, original)


def recipe(base: Any, original: Any) -> tuple[tuple[Any, ...], bool]:
    """The arguments with which `build` is likeliest to give a set of the same order."""
    members, is_presized = tuple(base.__iter__(original)), _is_presized(base, original)
    # Of two members that collide, the first to be added has the place. A model's fields often do.
    order = members
    for seed in range(_ORDERS_TRIED if len(members) <= _FEW_MEMBERS else 0):
        if all(map(is_, build(base, order, is_presized), members)):
            return order, is_presized
        order = tuple(Random(seed).sample(members, len(members)))
    return members, is_presized
