from dataclasses import replace
from types import SimpleNamespace

import pytest
from scrapy.settings import Settings
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from scrapy_offparse._config import Config
from scrapy_offparse._trees import budget, hosts, turns


class Task:
    def __init__(self, coroutine):
        self.results = []
        self.cancel = Deferred.fromCoroutine(coroutine).addBoth(self.results.append).cancel

    @property
    def is_done(self):
        if self.results and isinstance(self.results[0], Failure):
            self.results[0].raiseException()
        return bool(self.results)


class Block(Task):
    """Enters an ``async with`` as soon as it may, and stays until it is told to leave."""

    def __init__(self, context):
        self.is_inside, self._end = False, Deferred()
        super().__init__(self._stay_in(context))

    async def _stay_in(self, context):
        async with context:
            self.is_inside = True
            try:
                await self._end
            finally:
                self.is_inside = False

    def leave(self):
        self._end.callback(None)
        assert self.is_done


class Loop:
    """Goes round only when a test turns it."""

    def __init__(self):
        self.now, self._calls, self.tasks = 0.0, [], []

    def start(self, coroutine):
        self.tasks.append(Task(coroutine))
        return self.tasks[-1]

    def enter(self, context):
        self.tasks.append(Block(context))
        return self.tasks[-1]

    def call_later(self, delay, function, *args):
        self._calls.append((self.now + delay, function, args))

    def turn(self, times=1, seconds=0):
        self.now += seconds
        for _ in range(times):
            due = [call for call in self._calls if call[0] <= self.now]
            self._calls = [call for call in self._calls if call[0] > self.now]
            for _, function, args in due:
                function(*args)


@pytest.fixture
def loop(monkeypatch):
    loop = Loop()
    for module in (budget, hosts, turns):
        monkeypatch.setattr(module, "call_later", loop.call_later)
        monkeypatch.setattr(module, "maybe_deferred_to_future", lambda deferred: deferred)
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: loop.now))
    yield loop
    for task in reversed(loop.tasks):
        task.cancel()


@pytest.fixture
def peaks():
    return {}


@pytest.fixture(name="budget")
def budget_of_100_bytes(loop, peaks):
    config = replace(Config.from_settings(Settings()), max_pending_bytes=100, workers=1)
    return budget.Budget(config, SimpleNamespace(peak=peaks.__setitem__))
