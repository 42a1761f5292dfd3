import inspect
import types

import pytest
from scrapy import Request

from scrapy_offparse._callbacks.stopwatch import Stopwatch

OUTPUTS = [{"a": 1}, Request("http://a.test/")]


@types.coroutine
def suspension():
    return (yield)


def returning(work):
    work()
    return list(OUTPUTS)


def yielding(work):
    yield OUTPUTS[0]
    work()
    yield OUTPUTS[1]


async def awaiting(work):
    await suspension()
    return returning(work)


async def awaiting_and_yielding(work):
    await suspension()
    for output in yielding(work):
        yield output


FORMS = [returning, yielding, awaiting, awaiting_and_yielding]


def drain(result, clock):
    """As a slow Scrapy would: time passes at every output and suspension."""

    async def collect():
        outputs = []
        if inspect.isasyncgen(result):
            async for output in result:
                outputs.append(output)
                clock.now += 100
        else:
            for output in await result if inspect.iscoroutine(result) else result:
                outputs.append(output)
                clock.now += 100
        return outputs

    steps = collect()
    try:
        while True:
            steps.send(None)
            clock.now += 100
    except StopIteration as end:
        return end.value


@pytest.mark.parametrize("callback", FORMS)
def test_only_the_callbacks_own_time_counts(clock, callback):
    def work():
        clock.now += 2

    ends = []
    stopwatch = Stopwatch(lambda w: ends.append((w.seconds, w.outputs, w.requests, w.waited)))
    assert drain(stopwatch.call(lambda: callback(work)), clock) == OUTPUTS
    assert ends == [(2, 2, 1, callback in (awaiting, awaiting_and_yielding))]


@pytest.mark.parametrize("callback", FORMS)
def test_an_error_passes_and_ends_the_measurement_once(clock, callback):
    def work():
        clock.now += 2
        raise KeyError

    ends = []
    with pytest.raises(KeyError):
        drain(Stopwatch(lambda w: ends.append(w.seconds)).call(lambda: callback(work)), clock)
    assert ends == [2]


def test_what_is_sent_or_thrown_reaches_the_callback():
    async def callback():
        sent = await suspension()
        try:
            await suspension()
        except KeyError as error:
            return [sent, *error.args]

    steps = Stopwatch(lambda _: None).call(callback)
    steps.send(None)
    steps.send("sent")
    with pytest.raises(StopIteration) as end:
        steps.throw(KeyError("thrown"))
    assert end.value.value == ["sent", "thrown"]
