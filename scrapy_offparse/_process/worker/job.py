"""Runs one job in a worker, and decides whether its result can stand."""

from __future__ import annotations

import inspect
import logging
import threading
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.utils.misc import arg_to_iter
from twisted.internet.defer import Deferred

from scrapy_offparse._compat import http
from scrapy_offparse._links import extraction, quick
from scrapy_offparse._links.following import Draft
from scrapy_offparse._output.journal import Journal, drain
from scrapy_offparse._output.recording import Recording, without_loop
from scrapy_offparse._process.wire import failures, pickling, plain
from scrapy_offparse._process.wire.messages import (
    CALL,
    PAGE,
    WAITS,
    Call,
    Done,
    Refused,
    Setup,
    Topic,
)
from scrapy_offparse._process.wire.rows import Tabulator
from scrapy_offparse._process.worker.borrower import Borrower, Unpacked
from scrapy_offparse._process.worker.capture import Capture
from scrapy_offparse._process.worker.effects import STARTS_THREAD, Effects
from scrapy_offparse._process.worker.imports import Finder
from scrapy_offparse._process.worker.spool import Spool
from scrapy_offparse._process.worker.store import Store
from scrapy_offparse._process.worker.surroundings import Surroundings
from scrapy_offparse._process.worker.timer import Timer
from scrapy_offparse._process.worker.transaction import CARRIED
from scrapy_offparse._state.changes import Writes
from scrapy_offparse._state.refusal import OUTSIDE, NeedsReactor, refusals, refuse
from scrapy_offparse._state.watch import Watch
from scrapy_offparse._threads import trees
from scrapy_offparse.errors import OffparseError

_OUTPUTS_HELD, _OUTPUTS_IN_A_PIECE = 20_000, 2000
_BYTES_HELD = 32 << 20
_REUSES = "yields more than a worker can hold at once, and goes on using what it has yielded"


class Runner:
    def __init__(
        self,
        setup: Setup,
        ask: Callable[[bytes], list[bytes]],
        send: Callable[[bytes, bytes], None],
    ) -> None:
        self._send = send
        self._store = Store()
        self._borrower = Borrower(setup, self._store, ask)
        self._finder = Finder(setup)
        self._surroundings = Surroundings(setup.has_loop)
        self._capture = Capture(self._borrower)
        self._tabulator = Tabulator() if setup.makes_rows else None
        self._loans: dict[bytes, tuple[bytes, Unpacked]] = {}
        self.effects = Effects()
        with _unlogged():  # the crawling process has warned already
            extraction.scrapy_is_known()
        self.is_in_job = False
        self.is_spoilt = False
        """Whether a job has left a thread behind, which only the end of the process can stop."""
        self._threads: set[threading.Thread] = set()
        self._loaded = self._loaded_at_last_job = -1

    def run(
        self, key: bytes, restless: bytes, call: bytes, body: bytes, *updates: bytes
    ) -> list[bytes]:
        """The report and the rest of the result."""
        # What the last job left has outlived a collection. A cycle through it would keep this
        # page until a full one.
        self._borrower.begin()
        self._store.add(updates)
        self.effects.forbids_threads = False
        self._finder.is_loaded_at_home = partial(self._borrower.request, Topic.MODULE, None)
        refusals.clear()
        self.is_in_job = True
        try:
            return self._run(key, restless, call, body)
        except NeedsReactor:
            refusal = Refused.of(refusals[0])
            if (cause := refusals[0].__cause__) is not None:
                refusal = refusal._replace(traceback="".join(traceback.format_exception(cause)))
        except BaseException as error:  # the user's own unpickling hooks and imports run here
            reason = f"needs something that a worker can't load ({type(error).__name__}: {error})"
            refusal = Refused(
                str(refusals[0]) if refusals else reason, traceback=traceback.format_exc()
            )
        finally:
            whole = self._borrower.transaction.whole
            self.is_in_job, self.is_spoilt = False, self._has_strays()
            self._capture.is_on = self.effects.is_vouched = False
            self.effects.clear_up()
            self._borrower.begin()
            quick.forget_page()
        self._loans.pop(key, None)  # it may have been changed
        return [plain.dumps(refusal._replace(whole=whole)), b""]

    def _run(self, key: bytes, restless: bytes, data: bytes, body: bytes) -> list[bytes]:
        borrower = self._borrower
        ((_, loan),) = self._store.chunks[key]
        if key not in self._loans or self._loans[key][0] is not loan:
            self._loans[key] = loan, borrower.open(loan)
        self._loaded = self._finder.loaded
        borrower.install(self._loans[key][1])
        if restless:
            borrower.install(borrower.open(restless))
        call, objects = borrower.unpack(data)
        borrower.transaction.known.add(CALL, objects)
        borrower.vouched = self._finder.is_vouched = self.effects.is_vouched = call.vouched
        self.effects.happened = self.effects.sets_environment = self._finder.acted_unseen = False
        if self._finder.loaded != self._loaded_at_last_job:
            self._loaded_at_last_job = self._finder.loaded
            self._surroundings.forget_seeds()
        response = None
        if call.response:
            cls, fields = call.response
            cls = quick.QuickResponse if cls is HtmlResponse and borrower.is_quick else cls
            response = http.rebuild_response(cls, fields, body)
            borrower.transaction.known.objects[PAGE] = {0: response}
        try:
            _check_as_at_home(call, response)
            return self._call(key, call, response, len(body))
        finally:
            if isinstance(response, TextResponse):
                http.cache_selector(response, None)  # frees the tree without the collector

    def _call(self, key: bytes, call: Call, response: Response | None, size: int) -> list[bytes]:
        borrower, transaction = self._borrower, self._borrower.transaction
        recording, report = borrower.recording, transaction.report
        request = response.request if response else None
        fields = call.response[1] if call.response else {}
        roots = [*call[:3], *(value for name, value in fields.items() if name != "certificate")]
        label = "what its request carries" if call.kwargs is None else "its arguments"
        transaction.watch(label, CARRIED, borrower.watch(roots))
        spool = Spool(borrower, self._tabulator, call.fingerprint, self._send)

        with self.effects.allowed():
            self._surroundings.start(borrower.ambient, vouched=call.vouched)
        self._capture.start()
        report.files = self.effects.read = {}
        self._threads, self.effects.forbids_threads = set(threading.enumerate()), not call.vouched
        with Timer() as timer, borrower.running():
            meta = request.meta if request and call.late_depth else {}
            depth = next((name for name in meta if name == "depth"), "depth")  # that very object
            had_depth = meta.pop(depth, None) is not None
            results, report.lazy = _start(call, response, recording)
            meta.setdefault(depth, 0)
            journal = self._drain(self._counted(results, meta, had_depth), recording, spool, size)
            if isinstance(recording.error, SystemExit):
                recording.error = _instead_of_exit(recording.error)
            if recording.error is not None and not refusals:
                recording.error = failures.portable(recording.error, borrower)
        report.seconds = timer.seconds_without(transaction.lending, transaction.comparing)
        self._check_process(call)
        if response and (name := http.changed_field(response, fields)):
            refuse(f"changes response.{name}")
        with _without_depth(meta, had_depth), transaction.comparing:
            writes, late = transaction.finish()
        report.comparing = transaction.comparing.worked
        if self._loans[key][1].is_touched_by(writes.edits):
            del self._loans[key]
        if writes:
            self._check_writes(call, writes, late, journal, spool)
        return [plain.dumps(report), self._pack(writes, journal, spool)]

    def _counted(
        self, results: Iterator[Any], meta: dict[str, Any], had_depth: bool
    ) -> Iterator[Any]:
        transaction = self._borrower.transaction
        report = transaction.report
        for output in results:
            if refusals:  # the callback has swallowed one
                return
            if not report.outputs and report.lazy:
                with _without_depth(meta, had_depth), transaction.comparing:
                    transaction.note_first_output()
            report.outputs += 1
            report.requests += isinstance(output, (Request, Draft))
            yield output

    def _drain(
        self, results: Iterator[Any], recording: Recording, spool: Spool, size: int
    ) -> Journal:
        borrower, most = self._borrower, _OUTPUTS_HELD
        lent = borrower.transaction.known.references
        while True:
            journal, recording.finished = Journal(lent, is_strict=not borrower.vouched), True
            drain(results, recording, journal, most, _BYTES_HELD + 4 * size)
            if journal.obstacle:
                refuse(journal.obstacle, excusable=True)
            if (spool.pieces or not recording.finished) and journal.rewinds:
                refuse(_REUSES, excusable=True)
            if recording.finished:
                return journal
            if not spool.pieces and not borrower.vouched:  # it may never end
                borrower.request(Topic.OBJECTION, None, borrower.transaction.report)
            del journal
            outputs, effects = recording.outputs, recording.effects
            for first in range(0, len(outputs), _OUTPUTS_IN_A_PIECE):
                last = min(first + _OUTPUTS_IN_A_PIECE, len(outputs))
                piece = Recording(outputs[first:last], finished=False)
                piece.effects.update(
                    {n - first: effects.pop(n) for n in range(first, last) if n in effects}
                )
                outputs[first:last] = [None] * (last - first)
                spool.add(piece)
            outputs.clear()
            most = _OUTPUTS_IN_A_PIECE

    def _has_strays(self) -> bool:
        return self.effects.forbids_threads and not self._threads.issuperset(threading.enumerate())

    def _check_process(self, call: Call) -> None:
        """Refuses if the job has left a trace in the process, or depends on one."""
        report = self._borrower.transaction.report
        in_output = self._capture.stop()
        on_purpose = self.effects.sets_environment
        changed = self._surroundings.changed(vouched=call.vouched, on_purpose=on_purpose)
        if refusals:
            raise refusals[0]
        if self._has_strays():
            refuse(STARTS_THREAD)
        self.effects.read = {}
        report.acted = self.effects.happened or self._finder.acted_unseen
        if changed or (in_output and not call.vouched):
            refuse(f"changes {changed or in_output}")
        if self.effects.clear_up():
            refuse(f"leaves a temporary file, an effect {OUTSIDE}")
        report.drew = not call.vouched and self._surroundings.drew()

    def _check_writes(
        self,
        call: Call,
        writes: Writes,
        late: list[tuple[str, Watch]],
        journal: Journal,
        spool: Spool,
    ) -> None:
        borrower = self._borrower
        what = spool.written = borrower.transaction.first_write(writes)
        if call.kwargs is not None:
            refuse(f"changes {what}")
        if borrower.transaction.report.acted:
            refuse(f"changes {what} and also acts beyond the process")
        if self._finder.loaded != self._loaded:
            refuse(f"changes {what} and imports a module, which may have done so", excusable=True)
        if journal.rewinds:
            refuse(f"changes {what}, and an output that it has yielded", excusable=True)
        if late:
            spool.pack(borrower.recording, lambda piece: piece)
        for label, watch in late:
            if not spool.referred.isdisjoint(watch.ids):
                refuse(f"changes {label} after a yield, and yields it too", excusable=True)

    def _pack(self, writes: Writes, journal: Journal, spool: Spool) -> bytes:
        borrower, transaction = self._borrower, self._borrower.transaction
        recording, hits = borrower.recording, transaction.cache_hits
        if not spool.pieces:
            as_rows = not journal.rewinds
            return spool.pack(
                recording, lambda piece: Done(piece, writes, hits), as_rows=as_rows
            ).data
        spool.add(recording)
        referred: set[int] = set()
        done = Done(None, writes, hits)
        parcel = pickling.pack(borrower, done, transaction.known, exact=True, referred=referred)
        pieces = (transaction.known.references[key][0] for key in referred)
        if spool.has_changed() or any(isinstance(name, tuple) for name in pieces):
            refuse(_REUSES, excusable=True)
        return parcel.data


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
        while inspect.iscoroutine(result):
            result = _result_of(result)
        if inspect.isasyncgen(result):
            return without_loop(result, partial(refuse, WAITS)), True
        if inspect.isawaitable(result) or isinstance(result, Deferred | AsyncIterator):
            refuse(WAITS)
        return iter(arg_to_iter(result)), isinstance(result, Iterator)
    except BaseException as error:  # the callback's own, to be raised again on the reactor
        recording.error, recording.failed_at_call = error, True
        return iter(()), False


@contextmanager
def _unlogged() -> Iterator[None]:
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@contextmanager
def _without_depth(meta: dict[str, Any], had_depth: bool) -> Iterator[None]:
    """The depth of a start page is for DepthMiddleware to write, which counts the page then."""
    whole = dict(meta)
    if not had_depth and whole.get("depth") == 0:
        del meta["depth"]
    yield
    meta.clear()
    meta.update(whole)


def _result_of(coroutine: Any) -> Any:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    coroutine.close()
    refuse(WAITS)


def _instead_of_exit(attempt: SystemExit) -> OffparseError:
    # On the reactor it would tear through the event loop, past the feeds and the JOBDIR.
    error = OffparseError(
        f"The callback called sys.exit({attempt.code!r}). Raise CloseSpider to end a crawl."
    )
    error.__cause__ = attempt
    return error


def _check_as_at_home(call: Call, response: Any) -> None:
    if call.encoding and response.encoding != call.encoding:
        refuse("gets a response whose headers changed after it was decoded", excusable=True)
    if call.tree_digest and trees.digest(response) != call.tree_digest:
        refuse("gets a tree that was edited on the reactor", excusable=True)
