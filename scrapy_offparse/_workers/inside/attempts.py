"""Runs a job until a run of it has met no new library and changed none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

from scrapy_offparse._reasons import Cause, Reason
from scrapy_offparse._workers.inside import library_use
from scrapy_offparse._workers.inside.isolation import Descriptors
from scrapy_offparse._workers.inside.job import Runner
from scrapy_offparse._workers.inside.library_use import Libraries, LibraryUsage
from scrapy_offparse._workers.wire import plain
from scrapy_offparse._workers.wire.messages import Refused

# A run each may import a module, meet it, find those behind it by profiling, and set one up.
_MOST_RUNS = 6
_names = lru_cache(maxsize=64)(plain.loads)


class Attempts:
    def __init__(
        self, runner: Runner, descriptors: Descriptors | None, start_over: Callable[[], None]
    ) -> None:
        self._runner = runner
        self._descriptors = descriptors
        self._start_over = start_over
        self._libraries = Libraries(runner.guarded, forks=descriptors is not None)
        runner.capture.check_libraries = self._libraries.check_for_log
        self._usages: defaultdict[bytes, LibraryUsage] = defaultdict(LibraryUsage)
        self._pickles: dict[bytes, tuple[object, bytes]] = {}

    def run(
        self,
        key: bytes,
        chain: bytes,
        call: bytes,
        body: bytes,
        known: bytes,
        is_repeat: bytes,
        *updates: bytes,
    ) -> list[bytes]:
        """The report and the rest of the result."""
        runner, usage = self._runner, self._usages[key]
        runner.side.store.add(updates)
        is_profiled = not usage.digests and not _names(known)
        changed = None
        for attempt in range(_MOST_RUNS):
            if attempt:
                self._start_over()
            self._libraries.prepare(usage, _names(known) | runner.side.outline(key).modules)
            running = self._libraries.running(is_profiled=is_profiled and not is_repeat)
            report, data = runner.run(key, chain, call, body, running, bool(is_repeat))
            if isinstance(report, Refused) and report.reason == library_use.UNGUARDED:
                continue
            if not runner.has_begun:  # what its imports have touched is nothing that it runs
                return [plain.dumps(report), b""]
            is_new, changed = self._libraries.review(usage)
            reason = self._use_of_a_handle(usage)
            if isinstance(report, Refused):
                if report.reason.detail == library_use.CHANGED_AT_LOG.detail and (
                    is_new or changed
                ):
                    continue  # it may only have set that library up
                return [plain.dumps(report), b""]
            if reason:
                return [plain.dumps(Refused(Reason(Cause.LIMIT, reason), acted=report.acted)), b""]
            # Marked work may not run twice. The digests show the reactor what it has written.
            if runner.is_marked or not (is_new or changed):
                report.libraries, report.is_profiled = self._pickled(key, usage), is_profiled
                return [plain.dumps(report), data]
            is_profiled = is_new and not is_profiled
        detail = f"changes the state of {changed or 'a library'}"
        return [plain.dumps(Refused(Reason(Cause.CANNOT_COMMIT, detail))), b""]

    def _use_of_a_handle(self, usage: LibraryUsage) -> str | None:
        library_use.flush(usage)
        if self._descriptors and self._descriptors.were_written():
            return "writes to a file or stream that the crawling process has open"
        if usage.handle and not self._runner.is_marked:
            return "uses {}, which holds {}".format(*usage.handle)
        return None

    def _pickled(self, key: bytes, usage: LibraryUsage) -> bytes:
        if key not in self._pickles or self._pickles[key][0] is not usage.digests:
            self._pickles[key] = usage.digests, plain.dumps((usage.names, usage.digests))
        return self._pickles[key][1]
