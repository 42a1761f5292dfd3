"""Carries an exception out of a worker with its type, text and traceback, pickle or not."""

from __future__ import annotations

import inspect
import traceback
from contextlib import suppress
from types import TracebackType
from typing import Any

from tblib import Traceback

from scrapy_offparse._workers.wire.pickling import Known, Rebuilt, dump, pack, unpack
from scrapy_offparse._workers.wire.rebuild import PipeEnd, nested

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


class Carrier:
    def __init__(self, side: PipeEnd, known: Known) -> None:
        self._side, self._known = side, known
        self.is_exact = True
        """Whether all that it has been given will come out as it is."""

    def portable(self, value: Any, depth: int = 0) -> Any:
        """Something that pickles, and comes out as the value or as the nearest thing to it."""
        if isinstance(value, BaseException) and depth < _LONGEST_CHAIN:
            links = [self.portable(getattr(value, link), depth + 1) for link in _LINKS]
            links = [link if isinstance(link, Rebuilt) else None for link in links]
            bare, frames = self._bare(value, depth), _frames(value.__traceback__)
            return Rebuilt(_finish, bare, frames, links, value.__suppress_context__)
        if type(value) is list and any(isinstance(member, BaseException) for member in value):
            return [self.portable(member, depth + 1) for member in value]  # an ExceptionGroup's
        if self._copy_of(value) is not _NO_COPY:
            return value
        self.is_exact = False
        return Shown(value)

    def _copy_of(self, value: Any) -> Any:
        side, known = self._side, self._known
        try:
            return unpack(side, pack(side, value, known, exact=True).data, known)[0]
        except Exception:  # any object's own hooks may run here
            return _NO_COPY

    def _bare(self, error: BaseException, depth: int) -> Any:
        # Pickle would call __init__ with the args, which suits few exceptions that define one.
        fields = {name: getattr(error, name, None) for name in _fields(type(error))}
        fields = {name: value for name, value in fields.items() if value is not None}
        attributes = {n: self.portable(v, depth + 1) for n, v in (fields | vars(error)).items()}
        args = [self.portable(arg, depth + 1) for arg in error.args]
        for candidate in (Rebuilt(_assemble, type(error), args, attributes), error):
            if _looks_like(self._copy_of(candidate), error):
                return candidate
        self.is_exact = False
        # A compiled class, such as pydantic's, may have a pickle whose parts we can't compare.
        with suppress(Exception):
            unproved = Rebuilt(nested, pack(self._side, error, self._known).data)
            if _looks_like(self._copy_of(unproved), error):
                return unproved
        base = _portable_base(error, self._side)
        return Rebuilt(_imitate, type(error).__name__, base, str(Shown(error)))


def _looks_like(copy: object, error: BaseException) -> bool:
    return type(copy).__name__ == type(error).__name__ and str(Shown(copy)) == str(Shown(error))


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
