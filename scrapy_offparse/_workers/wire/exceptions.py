"""Carries an exception out of a worker with its type, text and traceback, pickle or not."""

from __future__ import annotations

import inspect
import traceback
from contextlib import suppress
from types import TracebackType
from typing import Any

from tblib import Traceback

from scrapy_offparse._workers.wire.pickling import Rebuilt, dump, pack, unpack
from scrapy_offparse._workers.wire.rebuild import PipeEnd

_Frame = tuple[str, str, int, str]
_FRAMES_AT_EACH_END = 60
_LONGEST_CHAIN = 20
_NO_COPY = object()
_LINKS = ("__cause__", "__context__")


class Shown:
    """Stands for a value that can't be pickled, and prints as it did."""

    def __init__(self, value: object) -> None:
        self._str = self._repr = object.__repr__(value)
        with suppress(Exception):  # the value's own methods, which nobody may ever have called
            self._repr, self._str = repr(value), str(value)

    def __str__(self) -> str:
        return self._str

    def __repr__(self) -> str:
        return self._repr


def portable(value: Any, side: PipeEnd, depth: int = 0) -> Any:
    """Something that pickles, and comes out as the value or as the nearest thing to it."""
    if isinstance(value, BaseException) and depth < _LONGEST_CHAIN:
        links = [portable(getattr(value, link), side, depth + 1) for link in _LINKS]
        links = [link if isinstance(link, Rebuilt) else None for link in links]
        frames = _frames(value.__traceback__)
        return Rebuilt(
            _finish, _bare(value, side, depth), frames, links, value.__suppress_context__
        )
    if type(value) is list and any(isinstance(member, BaseException) for member in value):
        return [portable(member, side, depth + 1) for member in value]  # an ExceptionGroup's
    return Shown(value) if _copy_of(value, side) is _NO_COPY else value


def _copy_of(value: Any, side: PipeEnd) -> Any:
    try:
        return unpack(side, pack(side, value, exact=True).data)[0]
    except Exception:  # any object's own hooks may run here
        return _NO_COPY


def _bare(error: BaseException, side: PipeEnd, depth: int) -> Any:
    # Pickle would call __init__ with the args, which suits few exceptions that define one.
    attributes = {name: getattr(error, name, None) for name in _fields(type(error))}
    attributes = {name: value for name, value in attributes.items() if value is not None}
    attributes = {n: portable(v, side, depth + 1) for n, v in {**attributes, **vars(error)}.items()}
    args = [portable(arg, side, depth + 1) for arg in error.args]
    by_parts = Rebuilt(_assemble, type(error), args, attributes)
    for candidate in (by_parts, error):
        copy = _copy_of(candidate, side)
        if type(copy).__name__ == type(error).__name__ and str(Shown(copy)) == str(Shown(error)):
            return candidate
    return Rebuilt(_imitate, type(error).__name__, _portable_base(error, side), str(Shown(error)))


def _fields(cls: type) -> list[str]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    names = [name for name, member in members if inspect.ismemberdescriptor(member)]
    # AttributeError.obj can be anything at all, of any size.
    return [name for name in names if not name.startswith("__") and name != "obj"]


def _portable_base(error: BaseException, side: PipeEnd) -> type:
    for base in type(error).__mro__:
        with suppress(TypeError, ValueError):  # a class that wants particular arguments
            if dump(side, base) and isinstance(_imitate("Trial", base, ""), BaseException):
                return base
    return Exception


def _frames(start: TracebackType | None) -> list[_Frame]:
    frames = [
        (frame.f_code.co_filename, frame.f_code.co_name, line, frame.f_globals.get("__name__", ""))
        for frame, line in traceback.walk_tb(start)
    ]
    frames = [frame for frame in frames if not frame[3].startswith("scrapy_offparse._")]
    del frames[_FRAMES_AT_EACH_END:-_FRAMES_AT_EACH_END]
    return frames


def _assemble(cls: type[BaseException], args: list[Any], attributes: dict[str, Any]) -> Any:
    layout: Any = cls
    while not inspect.isbuiltin(vars(layout).get("__new__")):
        layout = layout.__base__
    error = layout.__new__(cls, *args)
    BaseException.__init__(error, *args)
    for name, value in attributes.items():
        with suppress(AttributeError):  # read-only, and set from the args
            object.__setattr__(error, name, value)
    return error


def _imitate(name: str, base: type, text: str) -> Any:
    cls = type(name, (base,), {"__module__": base.__module__, "__str__": lambda _: text})
    return _assemble(cls, [text], {})


def _finish(error: BaseException, frames: list[_Frame], links: list[Any], suppressed: bool) -> Any:
    entry: Any = None
    for filename, function, line, module in reversed(frames):
        code = {"co_filename": filename, "co_name": function}
        frame = {"f_globals": {"__name__": module}, "f_code": code, "f_lineno": line}
        entry = {"tb_frame": frame, "tb_lineno": line, "tb_next": entry}
    for name, value in zip((*_LINKS, "__suppress_context__"), (*links, suppressed), strict=True):
        object.__setattr__(error, name, value)
    return error.with_traceback(entry and Traceback.from_dict(entry).as_traceback())
