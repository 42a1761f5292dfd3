from types import SimpleNamespace

import pytest
from scrapy import Request, signals
from scrapy.settings import Settings
from scrapy.signalmanager import SignalManager

from scrapy_offparse._trees.hosts import HostQueues


class Downloader:
    """Sends the signals of a real one, and downloads nothing."""

    def __init__(self, loop, budget, settings):
        self._loop, self._budget, self._signals = loop, budget, SignalManager(self)
        settings = Settings({"CONCURRENT_REQUESTS_PER_DOMAIN": 1, **settings})
        self._queues = HostQueues(SimpleNamespace(settings=settings, signals=self._signals))
        self.passed = []

    def ask(self, host="a", *, is_cached=False, **meta):
        request = Request(f"http://{host}.invalid/", meta=meta)
        self._loop.start(self._fetch(request, is_cached))
        return request

    async def _fetch(self, request, is_cached):
        await self._queues.hold_request(request, self._budget)
        self.passed.append(request)
        if not is_cached:
            self._signals.send_catch_log(signals.request_reached_downloader, request=request)

    def finish(self, request):
        self._signals.send_catch_log(signals.request_left_downloader, request=request)
        self._loop.turn(5)


@pytest.fixture
def new_downloader(loop, budget):
    return lambda **settings: Downloader(loop, budget, settings)


def test_a_busy_host_holds_back_its_own_requests_in_order(new_downloader):
    downloader = new_downloader()
    first, second, third, other = map(downloader.ask, "aaab")
    downloader.finish(other)
    assert downloader.passed == [first, other]
    downloader.finish(first)
    assert downloader.passed == [first, other, second]
    downloader.finish(second)
    assert downloader.passed == [first, other, second, third]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"CONCURRENT_REQUESTS_PER_DOMAIN": 3}, 3),
        ({"CONCURRENT_REQUESTS_PER_DOMAIN": 0}, 1),
        ({"DOWNLOAD_SLOTS": {"a.invalid": {"concurrency": 4}, "b.invalid": {"delay": 1}}}, 4),
    ],
)
def test_no_host_gets_less_concurrency_than_was_set(new_downloader, settings, expected):
    downloader = new_downloader(**settings)
    requests = [downloader.ask() for _ in range(9)]
    assert downloader.passed == requests[:expected]


def test_a_download_slot_stands_for_the_host(new_downloader):
    downloader = new_downloader()
    first, _ = (downloader.ask(host, download_slot="shared") for host in "ab")
    plain = downloader.ask("a")
    assert downloader.passed == [first, plain]


def test_requests_that_a_cache_answers_do_not_strand_the_rest(new_downloader):
    downloader = new_downloader()
    requests = [downloader.ask(is_cached=is_cached) for is_cached in (False, True, True, False)]
    downloader.finish(requests[0])
    assert downloader.passed == requests


def test_a_request_that_was_never_counted_frees_no_place(new_downloader):
    downloader = new_downloader()
    cached, first, _ = downloader.ask(is_cached=True), downloader.ask(), downloader.ask()
    downloader.finish(cached)
    assert downloader.passed == [cached, first]


def test_a_free_host_still_waits_for_the_budget(new_downloader, loop, budget):
    downloader = new_downloader()
    first, second = downloader.ask(), downloader.ask()
    job = loop.enter(budget.room_for(100))
    other = downloader.ask("b")
    downloader.finish(first)
    assert downloader.passed == [first]
    job.leave()
    loop.turn()
    assert downloader.passed == [first, other, second]
