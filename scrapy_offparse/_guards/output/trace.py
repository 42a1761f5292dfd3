"""What a run gave and did, as text by field, so that two runs can be compared."""

from __future__ import annotations

import logging
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from types import FrameType
from typing import Any

from scrapy import Request

from scrapy_offparse._guards.output.flatten import ADDRESS, flatten
from scrapy_offparse._links.following import Draft

Field = tuple[int, str]
"""How many outputs came before it, and its name."""

# A page of links is like its first links, and tracing all would cost more than the run.
_MOST_ITEMS, _MOST_REQUESTS, _MOST_FIELDS = 200, 40, 2000
AT_THE_END = sys.maxsize
# The spider middlewares change a request that is both kept and yielded.
_OF_A_REQUEST = re.compile(r"\.(headers|meta|priority)\b")
_AFTER_INDEX = " > "
_NOT_THE_STAGES = ("scrapy_offparse", "py.warnings")


class Trace:
    def __init__(self) -> None:
        self.fields: dict[Field, str] = {}
        self.outputs = 0
        self._requests = self._lines = 0
        self._prefix = ""

    def add_output(self, output: Any) -> None:
        is_request = isinstance(output, Request | Draft)
        self._requests += is_request
        if is_request and self._requests > _MOST_REQUESTS:
            self.fields[self.outputs, "request.url"] = output.url
        elif is_request:
            self.add("request", output.request() if type(output) is Draft else output)
        else:
            self.add_item(output)
        self.end_output()

    def add_item(self, item: Any) -> None:
        if self.outputs - self._requests < _MOST_ITEMS:
            self.add("item", item)
        else:
            self.add("item.(type)", type(item).__name__)

    def end_output(self) -> None:
        self.outputs += 1
        self._lines = 0

    def add(self, name: str, value: Any) -> None:
        for path, text in islice(flatten(value, self._prefix + name), _MOST_FIELDS):
            self.fields[self.outputs, path] = text

    @contextmanager
    def of_pipeline(self, index: int) -> Iterator[None]:
        """What is added, logged or raised meanwhile belongs to that pipeline."""
        self._prefix = f"{index}{_AFTER_INDEX}"
        try:
            with self.listening():
                yield
        except Exception as error:
            self.add("an exception", error)
            raise

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Adds what this thread logs and prints meanwhile."""
        factory, stdout, thread = logging.getLogRecordFactory(), sys.stdout, threading.get_ident()
        is_listening = True

        def hears() -> bool:
            return is_listening and threading.get_ident() == thread and not _is_an_echo()

        def make_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
            record = factory(*args, **kwargs)
            if hears() and not str(record.name).startswith(_NOT_THE_STAGES):
                extra = sys._getframe(1).f_locals.get("extra")  # which makeRecord() adds next
                with suppress(Exception):  # its handler will report that
                    self._add_line("log line", _all_of(record, extra or {}))
            return record

        def write(text: str) -> Any:
            written = stdout.write(text)
            if hears():
                self._add_line("print", text)
            return written

        tee: Any = stdout and _Tee(stdout, write)
        logging.setLogRecordFactory(make_record)
        sys.stdout = tee
        try:
            yield
        finally:
            is_listening = False
            if logging.getLogRecordFactory() is make_record:
                logging.setLogRecordFactory(factory)
            if sys.stdout is tee:
                sys.stdout = stdout

    def _add_line(self, kind: str, text: str) -> None:
        self._lines += 1
        if self._lines <= _MOST_FIELDS:
            name = f"{self._prefix}{kind}[{self._lines}]"
            self.fields[self.outputs, name] = ADDRESS.sub("", text)


def _all_of(record: logging.LogRecord, extra: dict[str, Any]) -> str:
    """All that filters and formatters make the line from. They must not run twice."""
    error = record.exc_info and record.exc_info[1]
    plain = [
        pair for name, each in extra.items() if name != "spider" for pair in flatten(each, name)
    ]
    origin = record.name, record.levelno, record.filename, record.lineno, record.funcName
    return f"{origin} {record.getMessage()} {error!r} {plain}"


class _Tee:
    def __init__(self, stream: Any, write: Any) -> None:
        self._stream, self.write = stream, write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _is_an_echo() -> bool:
    """Whether a handler is printing a record, or a stream logging a print, as with LOG_STDOUT."""
    frame: FrameType | None = sys._getframe(3)
    while frame:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if (module, code.co_name) in (("logging", "callHandlers"), (__name__, "write")):
            return True
        frame = frame.f_back
    return False


def of_writes(written: dict[str, Any]) -> dict[Field, str]:
    trace = Trace()
    trace.outputs = AT_THE_END
    for name, value in written.items():
        trace.add(name, value)
    return {key: text for key, text in trace.fields.items() if not _OF_A_REQUEST.search(key[1])}


def differences(one: dict[Field, str], other: dict[Field, str]) -> list[Field]:
    """Causes before effects: the callback's, then each pipeline's, and last the writes."""
    found = (field for field in {**one, **other} if one.get(field) != other.get(field))
    return sorted(found, key=lambda field: (field[0] == AT_THE_END, source(field)[0], field[0]))


def source(field: Field) -> tuple[int, str]:
    """The index of its pipeline, or else -1, and its plain name."""
    index, _, name = field[1].partition(_AFTER_INDEX)
    return (int(index), name) if index.isdecimal() else (-1, field[1])


def general(field: Field) -> str:
    """The same for this field in every output, and at every index of a list."""
    return re.sub(r"\[\d+\]", "[]", field[1])
