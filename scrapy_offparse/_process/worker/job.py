"""Runs one job in a worker, and decides whether its result can stand."""

from __future__ import annotations

import inspect
import pickle
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import Any

from lxml import etree
from scrapy.http import Response, TextResponse
from scrapy.utils.misc import arg_to_iter

from scrapy_offparse._compat import http as _scrapy
from scrapy_offparse._output.recording import Journal, Recording, drain, without_loop
from scrapy_offparse._process.wire import failures
from scrapy_offparse._process.wire import pickling as wire
from scrapy_offparse._process.wire.messages import Call, Done, Refused, Setup
from scrapy_offparse._process.wire.rows import Tabulator
from scrapy_offparse._process.worker.borrower import Borrower, Unpacked
from scrapy_offparse._process.worker.capture import Capture
from scrapy_offparse._state.refusal import NeedsReactor, refusals, refuse
from scrapy_offparse._state.watch import Watch, watch_request
from scrapy_offparse._threads import trees as _trees
from scrapy_offparse.errors import OffparseError

# Output is held until the job is accepted. A callback that yields more streams it on the reactor.
MOST_OUTPUTS = 20_000
_MOST_OUTPUT_BYTES = 64 << 20


class Runner:
    def __init__(self, setup: Setup, ask: Callable[[bytes], bytes]) -> None:
        self._borrower = Borrower(setup, ask)
        self._capture = Capture(self._borrower, setup.log_levels, setup.warning_filters)
        self._xpath_functions = setup.xpath_functions
        self._loan_data: dict[bytes, bytes] = {}
        self._loans: dict[bytes, Unpacked] = {}
        self._tabulator = Tabulator()

    def run(self, key: bytes, loan: bytes, call: bytes, body: bytes) -> bytes:
        if loan:
            self._loan_data[key] = loan
            self._loans.pop(key, None)
        refusals.clear()
        try:
            result = self._run(key, call, body)
        except NeedsReactor as refusal:
            result = Refused(str(refusal))
        except BaseException as error:  # the user's own unpickling hooks and imports run here
            reason = f"needs something that a worker can't load ({type(error).__name__}: {error})"
            result = Refused(reason)
        finally:
            self._capture.recording = None
            self._borrower.begin()
        if isinstance(result, bytes):
            return result
        self._loans.pop(key, None)  # it may have been changed
        return pickle.dumps(result)

    def _run(self, key: bytes, data: bytes, body: bytes) -> bytes | Refused:
        borrower = self._borrower
        self._register_xpath_functions()
        if key not in self._loans:
            self._loans[key] = borrower.open(self._loan_data[key])
        borrower.parcels.append(self._loans[key].parcel)
        call, parcel = borrower.unpack(data, borrower.parcels)
        borrower.parcels.append(parcel)
        borrower.install(self._loans[key], call.updates)
        borrower.vouched = call.vouched
        if call.response is None:
            return self._call(call, None, len(body))
        response = _scrapy.rebuild_response(call.response[0], call.response[1], body)
        try:
            return _mismatch(call, response) or self._call(call, response, len(body))
        finally:
            if isinstance(response, TextResponse):
                _scrapy.cache_selector(response, None)  # frees the tree without the collector

    def _register_xpath_functions(self) -> None:
        for name, data in list(self._xpath_functions.items()):
            etree.FunctionNamespace(None)[name] = self._borrower.unpack(data)[0]
            del self._xpath_functions[name]

    def _call(self, call: Call, response: Response | None, size: int) -> bytes | Refused:
        borrower, recording = self._borrower, self._borrower.recording
        request = response.request if response else None
        if call.late_depth and request:
            request.meta.pop("depth", None)
        watches = {"its arguments": Watch([call.function, call.args, call.kwargs], borrower.dump)}
        if response and call.response:
            watches.update(watch_request(request, borrower.dump) if request else {})
            fields = call.response[1].values()
            watches["the response"] = Watch(fields, borrower.dump, skip=[request])
        journal = Journal(wire.references_to(borrower.parcels))

        self._capture.start(recording)
        start = time.thread_time()
        results, lazy = self._start(call, response, recording)
        if call.late_depth and request:
            _check(watches)
            request.meta.setdefault("depth", 0)
            watches["response.meta"].reset()
        drain(results, recording, journal, MOST_OUTPUTS, _MOST_OUTPUT_BYTES + 4 * size)
        seconds = time.thread_time() - start
        self._capture.recording = None

        if refusals:
            raise NeedsReactor(refusals[0])
        if changed := borrower.changed():
            refuse(f"changes {changed}")
        _check(watches)
        if (
            response
            and call.response
            and (name := _scrapy.changed_field(response, call.response[1]))
        ):
            refuse(f"changes response.{name}")
        if not recording.finished:
            return Refused("yields more than a worker can hold at once", excusable=True)
        if isinstance(recording.error, SystemExit):
            recording.error = _instead_of_exit(recording.error)
        if recording.error is not None:
            recording.error = failures.portable(recording.error, borrower)
        try:
            return self._pack(call, recording, seconds, lazy, as_rows=not journal.rewinds)
        except Exception as error:
            refuse(f"yields something that can't be pickled ({error})")

    @staticmethod
    def _start(
        call: Call, response: Response | None, recording: Recording
    ) -> tuple[Iterator[Any], bool]:
        """Make the call. Returns what to iterate over, and whether the work happens only then."""
        args = (response, *call.args) if response else call.args
        try:
            if call.kwargs is not None:
                result = call.function(*args, **call.kwargs)
                return iter([list(result) if inspect.isgenerator(result) else result]), False
            assert response
            result = call.function(*args, **response.cb_kwargs)
            if isinstance(result, AsyncIterator):
                return without_loop(result, lambda: refuse("awaits the event loop")), True
            if inspect.isawaitable(result):
                getattr(result, "close", int)()
                refuse("returns something to await")
            return iter(arg_to_iter(result)), isinstance(result, Iterator)
        except BaseException as error:
            recording.error, recording.failed_at_call = error, True
            return iter(()), False

    def _pack(
        self, call: Call, recording: Recording, seconds: float, lazy: bool, *, as_rows: bool
    ) -> bytes:
        lent = wire.references_to(self._borrower.parcels)
        outputs, table, moved = self._tabulator.tabulate(
            recording.outputs, lent if as_rows else None, call.fingerprint
        )
        done = Done(replace(recording, outputs=outputs), table, seconds, lazy)
        parcel = self._borrower.pack(done, lent)
        if parcel.holds_any(moved):  # something else refers to a request, so it must be one object
            return self._pack(call, recording, seconds, lazy, as_rows=False)
        return parcel.data


def _check(watches: dict[str, Watch]) -> None:
    for name, watch in watches.items():
        if watch.changed():
            refuse(f"changes {name}")


def _instead_of_exit(attempt: SystemExit) -> OffparseError:
    # On the reactor it would tear through the event loop, past the feeds and the JOBDIR.
    error = OffparseError(
        f"The callback called sys.exit({attempt.code!r}). Raise CloseSpider to end a crawl."
    )
    error.__cause__ = attempt
    return error


def _mismatch(call: Call, response: Any) -> Refused | None:
    if call.encoding and response.encoding != call.encoding:
        reason = "gets a response whose headers changed after it was decoded"
    elif call.tree_digest and _trees.digest(response) != call.tree_digest:
        reason = "gets a tree that was edited on the reactor"
    else:
        return None
    return Refused(reason, lasting=False, excusable=True)
