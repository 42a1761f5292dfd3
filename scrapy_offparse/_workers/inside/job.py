"""Runs one job in a worker, and decides whether its result can stand."""

from __future__ import annotations

import ast
import logging
import random
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from scrapy.http import Response, TextResponse

from scrapy_offparse._compat import http, requests
from scrapy_offparse._guards.code import origins
from scrapy_offparse._guards.output.trace import of_writes
from scrapy_offparse._guards.state import changes
from scrapy_offparse._guards.stopping import NeedsReactor, refusals, refuse, running
from scrapy_offparse._links import extraction, quick
from scrapy_offparse._links.rows import Tabulator
from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._trees import parsing
from scrapy_offparse._workers.inside import builtins, chance
from scrapy_offparse._workers.inside.capture import Capture
from scrapy_offparse._workers.inside.chain import StageChain
from scrapy_offparse._workers.inside.imports import Finder, take_sources_from
from scrapy_offparse._workers.inside.later_stages import refuse_for
from scrapy_offparse._workers.inside.outside import Effects
from scrapy_offparse._workers.inside.page_caches import PageObjects
from scrapy_offparse._workers.inside.process_state import JobProcessState
from scrapy_offparse._workers.inside.result import JobResult
from scrapy_offparse._workers.inside.transaction import CARRIED, Timer
from scrapy_offparse._workers.inside.worker_end import WorkerEnd
from scrapy_offparse._workers.wire.messages import CALL, PAGE, Call, Refused, Report, Setup, Traces
from scrapy_offparse.errors import OffparseError


class Runner:
    def __init__(
        self,
        setup: Setup,
        ask: Callable[[bytes], list[bytes]],
        inherited: Mapping[str, Any],
    ) -> None:
        sys.set_asyncgen_hooks(None, None)  # the crawl's event loop doesn't run here
        self.side = WorkerEnd(setup, ask, inherited)
        self.guarded = origins.users_classes(inherited.values())
        """The classes of the stages' owners, which inherited libraries may hold."""
        self.is_marked = setup.is_marked
        self._profiling: AbstractContextManager[None] | None = None
        self._finder = Finder(setup)
        self._process_state = JobProcessState(setup)
        self.capture = Capture(self.side)
        self._tabulator = Tabulator() if setup.makes_rows else None
        self.effects = Effects(self.side.check_project, is_marked=setup.is_marked)
        # The C library keeps the last time to itself. Python's own way writes it where it shows.
        vars(uuid)["_generate_time_safe"] = None
        requests.part_from_the_crawl(self.side.fixture("crawler"))
        http.parses_bytes()  # its trial is no part of a job
        ast.unparse(ast.Pass())  # which imports on first use, and a sealed worker can't
        with _unlogged():  # the crawling process has warned already
            extraction.scrapy_is_known()
        if self.side.is_quick:
            quick.install()
        self.is_in_job = self._is_repeat = self.has_begun = False
        self._loaded_at_last_job = -1

    def run(
        self,
        key: bytes,
        chain: bytes,
        call: bytes,
        body: bytes,
        profiling: AbstractContextManager[None] | None,
        is_repeat: bool,
    ) -> tuple[Report | Refused, bytes]:
        """The report and the rest of the result."""
        # What the last job left has outlived a collection. A cycle through it would keep this
        # page until a full one.
        self.side.begin()
        self._profiling, self._is_repeat = profiling, is_repeat
        if not self._finder.ask:
            self._finder.ask = self.side.request
            if not self.is_marked:
                take_sources_from(self.side.request)
        refusals.clear()
        builtins.identified.clear()
        running.stage = None
        self.effects.happened = self.effects.sets_environment = self._finder.acted_unseen = False
        self.is_in_job, self.has_begun, refusal = True, False, None
        try:
            return self._run(key, chain, call, body)
        except NeedsReactor:
            refusal = Refused.of(refusals[0])
            if (cause := refusals[0].__cause__) is not None:
                refusal = refusal._replace(traceback=_traceback_of(cause))
        except BaseException as error:  # the user's own unpickling hooks and imports run here
            detail = f"needs something that a worker can't load ({type(error).__name__}: {error})"
            refusal = Refused(
                refusals[0].reason if refusals else Reason(Cause.CANNOT_COPY, detail),
                traceback=_traceback_of(error),
            )
        finally:
            self.is_in_job = self.capture.is_on = False
            side, whole = self.side, self.side.transaction.whole
            # A library may take a lock around an import, and not expect that to fail.
            side.is_spoilt |= any(each.reason.detail.startswith("imports ") for each in refusals)
            if refusal:
                side.project_change()
            if refusal or side.transaction.has_edited_state:
                side.forget_values(key)
            side.begin()
            quick.forget_page()
        with suppress(OSError):
            self.effects.flush_kept_files()
        has_acted = self.has_begun and (self.effects.happened or self._finder.acted_unseen)
        return refusal._replace(whole=whole, acted=self.is_marked and has_acted), b""

    def _run(self, key: bytes, chain: bytes, data: bytes, body: bytes) -> tuple[Report, bytes]:
        side = self.side
        side.load(key, chain)
        call, objects = side.unpack(data)
        side.transaction.known.add(CALL, objects)
        if self._finder.loaded != self._loaded_at_last_job:
            self._loaded_at_last_job = self._finder.loaded
            self._process_state.distrust()
            random.seed()  # or marked work would draw the same numbers in each worker
        response = None
        if call.response:
            cls, fields = call.response
            response = http.rebuild_response(cls, fields, body)
            side.transaction.known.add(PAGE, {0: response})
        try:
            _check_as_at_home(call, response)
            return self._call(call, response, len(body))
        finally:
            if isinstance(response, TextResponse):
                http.cache_selector(response, None)  # frees the tree without the collector

    def _call(self, call: Call, response: Response | None, size: int) -> tuple[Report, bytes]:
        side, transaction = self.side, self.side.transaction
        recording, report = side.recording, transaction.report
        fields = call.response[1] if call.response else {}
        roots = [*call[:3], *(value for name, value in fields.items() if name != "certificate")]
        label = "what its request carries" if call.kwargs is None else "its arguments"
        pages = PageObjects(response if call.kwargs is None else None)
        report.sharing.has_page_objects = bool(pages.ids)
        carried = side.watch([*roots, *pages.parts], pages.ids)
        transaction.watch(label, CARRIED, carried)
        result = JobResult(side, call, self._tabulator)
        self.effects.thread.runs_jobs = False  # setting the environment is an effect
        self._process_state.start(side.process_state)
        self.effects.thread.runs_jobs = True
        self.capture.start()
        self.effects.happened = side.acts_unseen
        chain = StageChain(side, call, response)
        with (
            self._profiling or nullcontext(),
            chance.noticed(report) if self._is_repeat else nullcontext(),
            Timer() as timer,
            side.running(),
        ):
            self.has_begun = True
            # A generator that a hook has left runs its "finally" as this returns.
            result.drain(chain.start(), size)
            if isinstance(recording.error, SystemExit) and not running.stage:
                recording.error = _instead_of_exit(recording.error)
            elif recording.error is not None and not refusals and not self.is_marked:
                refuse_for(recording.error)
            if recording.error is not None and not refusals:
                recording.error = side.portable(recording.error)
        report.seconds = max(0.0, timer.seconds - transaction.aside.seconds)
        self._check_process()
        if response and (name := http.changed_field(response, fields)):
            refuse(Cause.CANNOT_COMMIT, f"changes response.{name}")
        with chain.without_depth(), transaction.aside:
            writes, late = transaction.finish()
        if writes:
            result.check_writes(late)
        if chain.trace and chain.trace_of_items:
            left = of_writes(changes.as_left(writes))
            report.traces = Traces(chain.trace.fields, chain.trace_of_items.fields, left)
        data = result.pack(writes)
        pages.check(result.referred)
        return report, data

    def _check_process(self) -> None:
        """Refuses if the job has left a trace in the process, or depends on one."""
        report = self.side.transaction.report
        in_output = self.capture.stop()
        self.effects.flush_kept_files()
        on_purpose = self.effects.sets_environment
        changed = self._process_state.changed(on_purpose=on_purpose)
        if refusals:
            raise refusals[0]
        if not self.is_marked:
            builtins.check_identified()
        report.acted = self.effects.happened or self._finder.acted_unseen
        if changed or (in_output and not self.is_marked):
            refuse(Cause.CANNOT_COMMIT, f"changes {changed or in_output}")
        if not self.is_marked:
            self._process_state.check_generators()


def _traceback_of(error: BaseException) -> str | None:
    try:
        return "".join(traceback.format_exception(error))
    except NeedsReactor:  # from Python 3.15 on, it imports what it needs on first use
        return None


@contextmanager
def _unlogged() -> Iterator[None]:
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


def _instead_of_exit(attempt: SystemExit) -> OffparseError:
    # On the reactor it would tear through the event loop, past the feeds and the JOBDIR.
    error = OffparseError(
        f"The callback called sys.exit({attempt.code!r}). Raise CloseSpider to end a crawl."
    )
    error.__cause__ = attempt
    return error


def _check_as_at_home(call: Call, response: Any) -> None:
    if call.encoding and response.encoding != call.encoding:
        refuse(Cause.LIMIT, "gets a response whose headers changed after it was decoded")
    if call.is_decoded and http.parses_bytes():
        _ = response.text
    if call.tree_digest and parsing.digest(response) != call.tree_digest:
        refuse(Cause.LIMIT, "gets a tree that was edited on the reactor")
