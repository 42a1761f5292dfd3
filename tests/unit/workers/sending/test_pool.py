"""The pool with a scripted worker, whose job is the word in its last part."""

import threading
from queue import SimpleQueue

import pytest

from scrapy_offparse import _tuning
from scrapy_offparse._workers.pool.jobs import End, Job, Shared
from scrapy_offparse._workers.pool.queueing import Pool
from scrapy_offparse._workers.wire import channel
from tests.crawling import wait_until


class ScriptedChild:
    is_forked = is_broken = False
    cpu_seconds = 0.0

    def __init__(self):
        self._inbox, self._is_killed = SimpleQueue(), threading.Event()
        self._messages = self._work()

    def _work(self):
        self._inbox.get()
        yield [channel.READY]
        while message := self._inbox.get():
            _, word, *updates = message
            yield [channel.STARTED]
            if word == b"hang":
                self._is_killed.wait()
            if word in (b"hang", b"die"):
                return
            if word == b"ask":
                yield [channel.QUESTION, b"question"]
                word = self._inbox.get()[1]
            usage = channel.USAGE.pack(100, 0.5, 1.0, word == b"retire", False)
            yield [channel.RESULT, word, b" ".join(updates), usage]

    def receive(self):
        if message := next(self._messages, None):
            return message
        raise EOFError

    def send(self, *parts):
        self._inbox.put(parts)

    def hang_up(self):
        self._inbox.put(None)

    def kill(self):
        self._is_killed.set()
        self.hang_up()

    def reap(self):
        return "SIGSEGV"

    def await_greeting(self):
        pass

    def has_worked(self):
        return True

    def has_exited(self):
        return False

    is_stopped = has_exited


class LockedFork(ScriptedChild):
    is_forked = True

    def has_worked(self):
        return False

    def waits_for_good(self):
        return True


class Bench:
    """A pool of one worker, and its observer."""

    def __init__(self, timeout, child, **options):
        self.events, self.ends = [], {}
        self.pool = Pool(timeout, b"", self, lambda stopping: child(), **options)
        self.pool.grow_to(1)

    def worker_started(self):
        self.events.append("started")

    def worker_ended(self, why, how):
        self.events.append(why)

    def pool_failed(self, cause):
        self.events.append(cause)

    def submit(self, word, group=b"", shared=(), **fields):
        job = Job(group, list(shared), [word], **fields)
        job.on_end = self.ends.setdefault(job, []).append
        job.on_question = lambda question, answer, is_first: answer(question.upper(), [])
        self.pool.submit(job)
        return job

    def end_of(self, job):
        (end,) = wait_until(lambda: self.ends[job])
        return end

    def run(self, *words, **options):
        jobs = [self.submit(word, **options) for word in words]
        return jobs, list(map(self.end_of, jobs))


@pytest.fixture
def start(monkeypatch):
    benches = []
    monkeypatch.setattr(_tuning, "TICK", 0.01)

    def make(timeout=0, child=ScriptedChild, **options):
        benches.append(Bench(timeout, child, **options))
        return benches[-1]

    yield make
    for bench in benches:
        bench.pool.stop()


def test_each_job_gets_its_own_result_and_answer(start):
    jobs, ends = start().run(b"a", b"b", b"c")
    assert ends == [End.DONE] * 3
    assert [job.result[0] for job in jobs] == [b"a", b"b", b"c"]
    assert start().run(b"ask")[0][0].result[0] == b"QUESTION"


def test_a_job_that_kills_two_workers_ends_and_the_one_behind_it_is_blameless(start):
    bench = start()
    (bad, good), ends = bench.run(b"die", b"a")
    assert ends == [End.CRASHED, End.DONE]
    assert (bad.deaths, good.deaths) == (["SIGSEGV"] * 2, [])
    assert bench.events == ["started", "crashed", "started", "crashed", "started"]


def test_an_endless_job_is_not_tried_again(start):
    bench = start(timeout=0.3)
    assert bench.run(b"hang", b"a")[1] == [End.TIMED_OUT, End.DONE]
    assert bench.events == ["started", "timed_out", "started"]


@pytest.mark.parametrize(("word", "why"), [(b"hang", "timed_out"), (b"die", "crashed")])
def test_a_workers_end_is_reported_before_its_jobs(start, word, why):
    bench, job, last_events = start(timeout=0.3), Job(b"", [], [word]), []
    job.on_end = lambda end: last_events.append(bench.events[-1])
    bench.pool.submit(job)
    assert wait_until(lambda: last_events) == [why]


def test_a_worker_gets_each_chunk_once_and_its_successor_gets_all(start):
    bench, shared = start(), Shared(b"key", [b"one"])

    def updates_with(word):
        return bench.run(word, shared=[shared])[0][0].result[1]

    assert updates_with(b"a") == b"key new one"
    assert updates_with(b"a") == updates_with(b"a") == b""
    shared.chunks.append(b"two")
    assert updates_with(b"retire") == b"key  two"
    assert updates_with(b"a") == b"key new one key  two"
    assert bench.events == ["started", "recycled", "started"]


def test_only_a_groups_unsent_jobs_are_withdrawn(start):
    bench = start()
    bench.run(b"a")
    jobs = [bench.submit(b"hang", group) for group in (b"x", b"x", b"x", b"y")]
    assert bench.pool.backlog == 3
    bench.pool.withdraw(b"x")
    assert [bench.ends[job] for job in jobs] == [[], [], [End.NOT_RUN], []]


def test_jobs_are_handed_back_when_no_worker_can_start(start):
    attempts = []

    def unstartable():
        attempts.append(1)
        raise OSError("no memory")

    bench = start(child=unstartable)
    assert bench.run(b"a")[1] == [End.NOT_RUN]
    assert (len(attempts), bench.events) == (3, ["no memory"])


def test_stopping_ends_every_job_and_thread(start):
    before = set(threading.enumerate())
    bench = start()
    bench.run(b"a")
    jobs = [bench.submit(b"hang") for _ in range(3)]
    bench.pool.stop()
    assert End.DONE not in list(map(bench.end_of, jobs))
    wait_until(lambda: set(threading.enumerate()) <= before)
    assert bench.events == ["started"]


@pytest.mark.parametrize(
    ("child", "end"), [(ScriptedChild, End.TIMED_OUT), (LockedFork, End.STUCK)]
)
def test_marked_work_times_out_only_if_forking_cannot_be_why(start, child, end):
    bench = start(timeout=0.6, child=child)
    assert bench.run(b"hang", is_marked=True)[1] == [end]
    assert ("timed_out" in bench.events) == (end is End.TIMED_OUT)


def test_a_job_that_no_worker_lives_to_begin_is_not_blamed(start):
    class Mayfly(ScriptedChild):
        def _work(self):
            self._inbox.get()
            yield [channel.READY]
            self._inbox.get()

    (job,), ends = start(child=Mayfly).run(b"a")
    assert (ends, job.deaths) == ([End.BROKEN], [])


def test_a_worker_that_is_too_large_from_the_start_is_not_replaced(start):
    bench = start()
    assert bench.run(b"retire")[1] == [End.DONE]
    assert bench.run(b"a")[1] == [End.NOT_RUN]
    assert bench.events.count("started") == 1
