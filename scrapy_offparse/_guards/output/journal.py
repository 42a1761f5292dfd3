"""Notices an output that the callback changes after yielding it, such as a reused dict."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import lru_cache
from operator import is_
from sys import getsizeof
from types import SimpleNamespace
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Response

from scrapy_offparse._compat.http import fields_of
from scrapy_offparse._compat.requests import LINK_TEXT
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.code.kinds import Kind, kind_of, native_base
from scrapy_offparse._guards.state.watch import base_of
from scrapy_offparse._items import fields_in, is_item_class
from scrapy_offparse._links.following import Draft
from scrapy_offparse._recording import Processed, Recording

_LEAVES = frozenset({str, int, float, bool, type(None), LINK_TEXT})
# In elements compared, for one job: about 50 ms.
_MOST_EFFORT_ON_SENT, _EFFORT_PER_CONTAINER = 2_000_000, 50


def drain(
    results: Iterator[Any], recording: Recording, journal: Journal, most: int, most_bytes: int
) -> None:
    """Record results until they end or reach a limit; ``recording.finished`` says which."""
    try:
        for output in results:
            journal.note(output, len(recording.outputs))
            recording.outputs.append(output)
            if len(recording.outputs) >= most or journal.weight > most_bytes:
                recording.finished = False
                break
    except BaseException as error:
        recording.error = error
    journal.add_rewinds(recording)


@dataclass(slots=True)
class _States:
    container: Any
    states: list[tuple[int, Any]]
    children: list[Any]


class Journal:
    """What Scrapy makes of a changed output depends on when it looks, which varies by reactor.

    So playback yields the very same object and repeats the changes in place.
    """

    def __init__(
        self, sent: Container[int] = (), *, shared_memory: bool = False, is_strict: bool = False
    ) -> None:
        """If it ``is_strict``, it also looks at what it can't wind back, and names an obstacle."""
        self._sent = sent
        self._is_strict = is_strict
        # In a thread, a container may be the spider's own, and winding it back would undo other
        # threads' writes. Only an item that is itself yielded again is safe to treat as reused.
        self._shared_memory = shared_memory
        self._histories: dict[int, _States] = {}
        self.weight = 0
        self.rewinds = False
        self.obstacle: str | None = None
        self._effort_on_sent = 0

    def note(self, output: Any, index: int) -> None:
        if type(output) is Draft:  # nothing else refers to it
            self.weight += len(output.url) + len(output.meta["link_text"])
            return
        if type(output) is Request and self._note_plain(output, index):
            return
        pending = [output.item, output.result] if type(output) is Processed else [output]
        visited = set()
        while pending:
            value = pending.pop()
            if isinstance(value, Request):
                self.weight += len(value.url) + len(value.body)
                pending += filter(None, (value.meta, value.cb_kwargs))
            elif id(value) not in visited and self._looks_at(value):
                visited.add(id(value))
                children = self._note_one(value, index)
                if not self._shared_memory:
                    pending += children

    def _looks_at(self, value: Any) -> bool:
        return (self._is_strict and not self.obstacle) or self._can_rewind(value)

    def _can_rewind(self, value: Any) -> bool:
        return id(value) not in self._sent and _reader(value.__class__) not in _LOOKERS

    def _note_plain(self, request: Request, index: int) -> bool:
        """The short way for a link's request, of which a page may have thousands."""
        meta = request.meta
        if request.cb_kwargs or type(meta) is not dict or id(meta) in self._histories:
            return False
        if not _LEAVES.issuperset(map(type, meta.values())) or id(meta) in self._sent:
            return False
        self.weight += len(request.url) + len(request.body) + sum(map(getsizeof, meta.values()))
        if meta:
            self._histories[id(meta)] = _States(meta, [(index, meta.copy())], [])
        return True

    def _note_one(self, value: Any, index: int) -> list[Any]:
        contents = contents_of(value)
        if contents is None:
            return []
        is_sent = id(value) in self._sent
        self._effort_on_sent += is_sent * (len(contents) + _EFFORT_PER_CONTAINER)
        if self._effort_on_sent > _MOST_EFFORT_ON_SENT:
            self.obstacle = "yields more of its own state than is worth watching"
        history = self._histories.get(id(value))
        if history is None:
            history = self._histories[id(value)] = _States(value, [], [])
        elif _same(history.states[-1][1], contents):
            return history.children
        history.states.append((index, contents))
        history.children = []
        for child in contents.values() if isinstance(contents, dict) else contents:
            if isinstance(child, str | bytes):
                self.weight += len(child) * (not is_sent)
            elif _reader(child.__class__) or isinstance(child, Request):
                history.children.append(child)
        self.weight += 32 * len(contents) * (not is_sent)
        return history.children

    def add_rewinds(self, recording: Recording) -> None:
        for history in self._histories.values():
            states, final = history.states, contents_of(history.container)
            if not _same(states[-1][1], final) and (len(states) > 1 or not self._shared_memory):
                states.append((len(recording.outputs), final))
            # A set that is filled again may come out in another order.
            is_set = self._is_strict and isinstance(history.container, set)
            if len(states) > 1 and (is_set or not self._can_rewind(history.container)):
                name = type(history.container).__name__
                self.obstacle = f"changes a {name} after a yield, and yields it too"
            elif len(states) > 1:
                previous, self.rewinds = final, True
                for index, state in states:
                    dropped = [k for k in previous if k not in state] if type(state) is dict else []
                    recording.effects[index].append((_restore, (history.container, state, dropped)))
                    previous = state


def is_data(value: Any) -> bool:
    return _reader(value.__class__) is not None


def contents_of(value: Any) -> Any:
    reader = _reader(value.__class__)
    return reader(value) if reader else None


@lru_cache(maxsize=1024)
def _reader(cls: Any) -> Callable[[Any], Any] | None:
    if cls is dict:
        return dict.copy
    if issubclass(cls, dict):
        return lambda value: {k: dict.__getitem__(value, k) for k in base_of(value).__iter__(value)}
    if cls in (list, tuple):
        return list
    if issubclass(cls, list | tuple):
        return lambda value: list(native_base(cls).__iter__(value))
    if issubclass(cls, set):
        return lambda value: list(set.__iter__(value))
    if is_item_class(cls):
        return lambda item: dict(fields_in(item))
    if issubclass(cls, deque | bytearray):
        return _elements
    is_users = cls is SimpleNamespace or not origins.is_library_code(cls)
    is_data = is_users and kind_of(cls) is Kind.OBJECT and not issubclass(cls, Spider | Response)
    return fields_of if is_data else None


def _elements(sequence: Any) -> list[Any]:
    return list(base_of(sequence).__iter__(sequence))


_LOOKERS = (_elements, fields_of)
"""Readers of what is only looked at."""


def _same(old: Any, new: Any) -> bool:
    if len(old) != len(new) or not all(map(is_, old, new)):
        return False
    return type(old) is list or all(map(is_, old.values(), new.values()))


def _restore(container: Any, contents: Any, dropped: list[Any]) -> None:
    """Field by field, so that what a pipeline has added meanwhile stays."""
    if isinstance(container, list):
        list.__setitem__(container, slice(None), contents)
    elif isinstance(container, set):
        set.clear(container)
        set.update(container, contents)
    elif isinstance(container, dict):
        base = base_of(container)
        for key in dropped:
            if dict.__contains__(container, key):
                base.__delitem__(container, key)
        for key, value in contents.items():
            base.__setitem__(container, key, value)
    else:
        fields = fields_in(container)
        for key in dropped:
            fields.pop(key, None)
        for key, value in contents.items():
            if key not in fields or fields[key] is not value:
                fields[key] = value
