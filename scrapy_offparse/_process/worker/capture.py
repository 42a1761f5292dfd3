"""Records a job's log lines, prints and warnings, to be repeated if the job is accepted."""

from __future__ import annotations

import io
import logging
import pickle
import sys
import warnings
from contextlib import suppress
from typing import Any, TextIO

from scrapy_offparse._output.recording import Recording
from scrapy_offparse._process.wire.failures import Shown, portable
from scrapy_offparse._process.wire.pickling import Side
from scrapy_offparse._state.watch import ATOMS

_warned: dict[str, dict[Any, Any]] = {}


def log_levels() -> dict[str, int]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {lg.name: lg.level for lg in loggers if isinstance(lg, logging.Logger)}


def warning_filters() -> list[bytes]:
    """A worker needs the filters only if one of them makes a warning raise."""
    filters = []
    if any(action == "error" for action, *_ in warnings.filters):
        for action, *rest in warnings.filters:
            with suppress(Exception):
                filters.append(pickle.dumps((action if action == "error" else "always", *rest)))
    return filters


class Capture(logging.Handler):
    def __init__(self, side: Side, levels: dict[str, int], filters: list[bytes]) -> None:
        super().__init__()
        self.recording: Recording | None = None
        self._side = side
        self._levels = levels
        self._filters = []
        for data in filters:
            with suppress(Exception):
                self._filters.append(pickle.loads(data))
        self._modules_seen = 0
        self._streams = _Stream("stdout", self), _Stream("stderr", self)

    def start(self, recording: Recording) -> None:
        self.recording = recording
        sys.stdout, sys.stderr = self._streams
        if self._modules_seen != len(sys.modules):
            self._modules_seen = len(sys.modules)
            self._take_over()

    def _take_over(self) -> None:
        """Undo what imports have set up. The crawling process has the same, and applies it."""
        for name in log_levels():
            logger = logging.getLogger(name)
            logger.handlers, logger.filters = [], []
            logger.propagate, logger.disabled = True, False
            logger.setLevel(self._levels.get(name, logger.level))
        logging.root.addHandler(self)
        warnings.resetwarnings()
        warnings.filters.extend(self._filters)  # type: ignore[attr-defined]
        warnings.simplefilter("always", append=True)
        warnings.showwarning = self._show_warning  # type: ignore[assignment]

    def emit(self, record: logging.LogRecord) -> None:
        if self.recording is None:
            return
        fields = dict(vars(record))
        args = record.args.values() if isinstance(record.args, dict) else record.args or ()
        if any(type(value) not in ATOMS for value in (record.msg, *args)):
            try:  # now, because the objects may change or be unable to travel
                fields.update(msg=record.getMessage(), args=())
            except Exception:
                fields.update(msg=Shown(record.msg), args=tuple(map(Shown, args)))
        else:
            fields["args"] = record.args.copy() if isinstance(record.args, dict) else record.args
        error = record.exc_info[1] if record.exc_info else None
        fields["exc_info"] = error or record.exc_info
        for name, value in fields.items():
            if type(value) not in ATOMS and name != "args" and not self._side.fixture_name(value):
                fields[name] = portable(value, self._side)
        self.recording.add_effect(_log, fields)

    def _show_warning(
        self, message: object, category: type[Warning], filename: str, lineno: int, *_: Any
    ) -> None:
        if self.recording is not None:
            self.recording.add_effect(_warn, str(message), category, filename, lineno)


class _Stream(io.TextIOBase):
    def __init__(self, name: str, capture: Capture) -> None:
        self._name = name
        self._capture = capture
        self._real: TextIO = getattr(sys, name)

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self._do("write", text)
        return len(text)

    def flush(self) -> None:
        self._do("flush")

    def _do(self, action: str, *args: str) -> None:
        if self._capture.recording is None:
            getattr(self._real, action)(*args)
        else:
            self._capture.recording.add_effect(_on_stream, self._name, action, *args)

    def fileno(self) -> int:
        return self._real.fileno()

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._real.encoding

    @property
    def buffer(self) -> Any:
        return io.FileIO(self.fileno(), "w", closefd=False)


# What follows runs in the crawling process.


def _log(fields: dict[str, Any]) -> None:
    if isinstance(error := fields["exc_info"], BaseException):
        fields["exc_info"] = (type(error), error, error.__traceback__)
    logger = logging.getLogger(fields["name"])
    if logger.isEnabledFor(fields["levelno"]):
        logger.handle(logging.makeLogRecord(fields))


def _warn(text: str, category: type[Warning], filename: str, lineno: int) -> None:
    if filename not in _warned:
        modules = [m for m in list(sys.modules.values()) if type(m) is type(sys)]
        found = (vars(m) for m in modules if vars(m).get("__file__") == filename)
        _warned[filename] = next(found, {"__name__": filename})
    # The module's own registry, so that "once" counts the reactor's warnings and ours together.
    namespace = _warned[filename]
    registry = namespace.setdefault("__warningregistry__", {})
    warnings.warn_explicit(text, category, filename, lineno, namespace["__name__"], registry)


def _on_stream(name: str, action: str, *args: str) -> None:
    if stream := getattr(sys, name):
        getattr(stream, action)(*args)
