"""Records a job's log lines, prints and warnings, to be repeated if the job is accepted."""

from __future__ import annotations

import inspect
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TextIO

from scrapy_offparse._compat import runtime
from scrapy_offparse._guards.code.kinds import ATOMS, is_constant
from scrapy_offparse._guards.code.origins import is_written_by_user
from scrapy_offparse._guards.output import effects
from scrapy_offparse._guards.output.journal import is_data
from scrapy_offparse._guards.state import process
from scrapy_offparse._guards.state.process import NO_HANDLER, UNTOUCHED, LoggerState
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause
from scrapy_offparse._workers.inside import imports
from scrapy_offparse._workers.inside.worker_end import WorkerEnd
from scrapy_offparse._workers.wire import pickling, rebuild
from scrapy_offparse._workers.wire.exceptions import Shown
from scrapy_offparse._workers.wire.messages import PAGE

_PACKAGE = str(Path(__file__).parents[2]) + os.sep


class Capture(logging.Handler):
    def __init__(self, side: WorkerEnd) -> None:
        super().__init__()
        self.is_on = False
        self.check_libraries: Callable[[], object] = bool
        self._side = side
        self._loggers: dict[str, LoggerState] = {}
        self._readers: dict[str, tuple[int, bool]] = {}
        self._set_up: tuple[Any, ...] = ()
        self._streams = _Stream("stdout", 0, self, side), _Stream("stderr", 1, self, side)
        self._recorded: list[Any] = []
        """What each of the job's ``catch_warnings`` blocks has collected."""
        self._notice_warning_blocks()

    def _notice_warning_blocks(self) -> None:
        enter = warnings.catch_warnings.__enter__

        def enter_and_note(block: Any) -> Any:
            recorded = enter(block)
            if self.is_on and not imports.is_importing():
                self._side.recording.add_effect(effects.forget_warnings)
                self._recorded.append(recorded)
            return recorded

        warnings.catch_warnings.__enter__ = enter_and_note  # type: ignore[method-assign]

    def start(self) -> None:
        sys.stdout, sys.stderr = self._streams
        sent = self._side.process_state
        wanted = sent[process.LOGGING], sent[process.WARNINGS], len(sys.modules)
        if wanted != self._set_up[:3]:
            self._take_over(wanted[0][0], wanted[0][1], wanted[1])
            self._set_up = (*wanted, self._state())
        self.is_on, self._filters, self._recorded = True, warnings.filters, []

    def stop(self) -> str | None:
        """Names what the job has changed of all this."""
        self.is_on = False
        changed = (name for name, now in self._state().items() if now != self._set_up[3][name])
        if name := next(changed, None):
            self._set_up = ()
        if any(self._recorded) and not self._side.is_marked:
            refuse(Cause.LIMIT, "collects warnings, which a worker doesn't filter as usual")
        return name

    @staticmethod
    def _state() -> dict[str, Any]:
        return {
            process.LOGGING: process.ACCESS[process.LOGGING][0](),
            process.WARNINGS: (list(warnings.filters), warnings.showwarning),
            process.STREAMS: (sys.stdout, sys.stderr),
        }

    def _take_over(self, disabled: int, loggers: dict[str, LoggerState], filters: Any) -> None:
        """Undo what imports have set up. The crawling process has the same, and applies it."""
        self._loggers, self._readers = loggers, {}
        for name in loggers:
            logging.getLogger(name)
        for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
            if isinstance(logger, logging.Logger):
                state = loggers.get(logger.name, UNTOUCHED)
                logger.handlers, logger.filters, logger.propagate = [], [], True
                logger.level, logger.disabled = state.level, state.disabled
        logging.disable(disabled)
        logging.setLogRecordFactory(logging.LogRecord)
        logging.root.addHandler(self)
        warnings.resetwarnings()
        for action, *rest in filters:
            warnings.filters.append((action if action == "error" else "always", *rest))  # type: ignore[attr-defined]
        warnings.simplefilter("always", append=True)
        warnings.showwarning = self._show_warning  # type: ignore[assignment]

    def _readers_of(self, name: str) -> tuple[int, bool]:
        """The lowest level that anybody sees, and whether code of the user's sees the record."""
        if name not in self._readers:
            logger: logging.Logger | None = logging.getLogger(name)
            filters = self._loggers.get(name, UNTOUCHED).filters
            least, inspected = 0 if filters else NO_HANDLER, filters
            while logger:
                state = self._loggers.get(logger.name, UNTOUCHED)
                least, inspected = min(least, state.least_shown), inspected or state.inspected
                logger = logger.parent if state.propagates else None
            self._readers[name] = logging.WARNING if least == NO_HANDLER else least, inspected
        return self._readers[name]

    def handle(self, record: logging.LogRecord) -> bool:
        least, inspected = self._readers_of(record.name)
        if self.is_on and record.levelno >= least and not imports.is_importing():
            has_frames = (record.exc_info or record.stack_info) and record.name != "scrapy_offparse"
            if has_frames and not self._side.is_marked:
                # Its text points at columns, and a handler may read the variables in its frames.
                refuse(Cause.LIMIT, "logs a traceback")
            self._side.transaction.report.sharing.loggers.append(record.name)
            if inspected and not self._side.is_marked:
                self._side.transaction.note_log_line()
                self.check_libraries()
            self.say(effects.log, self._fields(record, inspected))
        return True

    def say(self, effect: Callable[..., object], *args: Any) -> None:
        """A cached function speaks only on a miss, and each process has misses of its own."""
        if not self._side.is_marked and (name := _cached_caller()):
            refuse(Cause.EFFECT, f"logs, prints or warns in the cached function {name}", about=name)
        self._side.recording.add_effect(effect, *args)

    def _fields(self, record: logging.LogRecord, inspected: bool) -> dict[str, Any]:
        fields, args = dict(vars(record)), record.args
        error = record.exc_info[1] if record.exc_info else None
        fields["exc_info"] = self._side.portable(error) if error else record.exc_info
        if isinstance(args, dict):  # a record unwraps a sole dict, and will again
            fields["args"] = args = (args,)
        self._note_object("msg", record.msg, is_shown_later=inspected)
        for value in args or ():
            self._note_object("args", value, is_shown_later=inspected)
        for name, value in fields.items():
            if type(value) not in ATOMS and name not in ("msg", "args", "exc_info"):
                self._note_object(name, value, is_shown_later=True)
                fields[name] = self._as_now(value, inspected) or Shown(value)
        if all(type(value) in ATOMS for value in (record.msg, *(args or ()))):
            return fields
        if inspected and (copy := self._as_now([record.msg, args], inspected)):
            fields["message and args"] = copy
            return {**fields, "msg": None, "args": None}
        try:  # now, because the objects may change or be unable to travel
            fields.update(msg=record.getMessage(), args=())
        except Exception:  # the handler will meet the same error, and report it
            fields.update(msg=Shown(record.msg), args=tuple(map(Shown, args or ())))
        return fields

    def _note_object(self, name: str, value: Any, *, is_shown_later: bool) -> None:
        if is_constant(value) or self._side.fixture_name(value) or self._side.is_marked:
            return
        if is_shown_later and _has_own_text(value):
            refuse(Cause.ORDER, "logs an object whose text is made only later")
        if is_data(value):
            self._side.transaction.report.sharing.logged_data.add(name)

    def _as_now(self, value: Any, inspected: bool) -> Any:
        """What unpickles as a copy of the value in its present state. The response stays itself."""
        side, known = self._side, pickling.Known()
        if side.fixture_name(value):
            return pickling.Rebuilt(rebuild.fixture, side.fixture_name(value))
        known.add(PAGE, side.transaction.known.objects.get(PAGE, {}))
        try:
            data = pickling.pack(side, _with_errors(value, side), known, exact=True).data
            pickling.unpack(side, data, known)
        except Exception as error:  # any object's own hooks may run here
            if inspected and not side.is_marked:
                reason = "logs an object that can't be pickled, for a handler or filter to read"
                refuse(Cause.CANNOT_COPY, reason, error=error)
            return None
        return pickling.Rebuilt(rebuild.nested, data)

    def _show_warning(
        self, message: Warning, category: type[Warning], filename: str, lineno: int, *_: Any
    ) -> None:
        if self.is_on and not imports.is_importing():
            # The filters of a catch_warnings() block are gone by then, and so is our own frame.
            is_apart = warnings.filters is not self._filters or filename.startswith(_PACKAGE)
            if is_apart and not self._side.is_marked:
                refuse(Cause.LIMIT, "warns under filters of its own, or in the name of its caller")
            # Python makes a warning from its text, which a class of its own may not take.
            own = (getattr(category, name) for name in ("__new__", "__init__", "__str__"))
            is_plain = not any(map(inspect.isfunction, own))
            sent = str(message) if is_plain else self._side.portable(message)
            self.say(effects.warn, sent, category, filename, lineno)


def _cached_caller() -> str | None:
    cached = _cached_code(len(sys.modules))
    frame: FrameType | None = sys._getframe()
    while frame and id(frame.f_code) not in cached:
        frame = frame.f_back
    return frame and f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"


@lru_cache(maxsize=1)
def _cached_code(_modules: int) -> dict[int, CodeType]:
    """What an ``lru_cache`` calls, by id. That may be a class or a partial."""
    wrapped = [
        vars(each).get("__wrapped__") for each in runtime.instances_of(runtime.CACHED_FUNCTION)
    ]
    called = [getattr(each, name, each) for each in wrapped for name in ("func", "__init__")]
    codes = (getattr(each, "__code__", None) for each in wrapped + called)
    return {id(code): code for code in codes if code}


def _has_own_text(value: Any) -> bool:
    methods = (getattr(type(value), name) for name in ("__str__", "__repr__"))
    return any(inspect.isfunction(each) and is_written_by_user(each) for each in methods)


def _with_errors(value: Any, side: WorkerEnd) -> Any:
    if isinstance(value, BaseException):
        return side.portable(value)
    if type(value) in (list, tuple):
        return type(value)(_with_errors(each, side) for each in value)
    return value


class _Stream(io.TextIOBase):
    def __init__(self, name: str, index: int, capture: Capture, side: WorkerEnd) -> None:
        self._name, self._index = name, index
        self._capture, self._side = capture, side
        self._real: TextIO = getattr(sys, name)

    def _codec(self) -> Any:
        if not self._capture.is_on:
            return self._real.encoding, self._real.errors
        codec: Any = self._side.process_state[process.STREAMS][self._index]
        return codec or self._leave(
            Cause.NEEDS_CRAWLER, f"prints to sys.{self._name}, which is closed", (None, None)
        )

    def _leave(self, cause: Cause, detail: str, if_marked: Any) -> Any:
        if self._capture.is_on and not self._side.is_marked:
            refuse(cause, detail)
        return if_marked

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        encoding, errors = self._codec()
        if encoding:
            text.encode(encoding, errors or "strict")  # raises what the real stream would
        self._do("write", str(text))
        return len(text)

    def flush(self) -> None:
        self._do("flush")

    def _do(self, action: str, *args: str) -> None:
        if self._capture.is_on:
            self._capture.say(effects.on_stream, self._name, action, *args)
        else:
            getattr(self._real, action)(*args)

    def _real_one(self) -> Any:
        return self._leave(Cause.EFFECT, f"works on sys.{self._name} itself", self._real)

    def fileno(self) -> int:
        return int(self._real_one().fileno())

    def isatty(self) -> bool:
        return bool(self._real.isatty())

    def close(self) -> None:
        self._real_one()

    @property
    def encoding(self) -> Any:  # type: ignore[override]
        return self._codec()[0]

    @property
    def errors(self) -> Any:  # type: ignore[override]
        return self._codec()[1]

    @property
    def buffer(self) -> Any:
        return io.FileIO(self.fileno(), "w", closefd=False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._real, name):
            raise AttributeError(name)
        return getattr(self._real_one(), name)
