"""Runs a callback that is marked ``@in_worker`` in a thread."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from scrapy.utils.misc import arg_to_iter

from scrapy_offparse._callbacks.handoff import Page
from scrapy_offparse._guards.output.journal import Journal, drain
from scrapy_offparse._recording import Recording, cannot_wait, without_loop
from scrapy_offparse._trees.prebuilding import Trees

_BATCH, _BATCH_BYTES = 1000, 16 << 20


async def run(
    trees: Trees, page: Page, call: Callable[[], Any]
) -> Iterable[Any] | AsyncIterator[Any]:
    response, size = page.response, len(page.response.body)
    build = trees.builder(page.callback.key, response.request, response)

    def start() -> tuple[float | None, Iterator[Any], Recording]:
        built = build() if build else None
        result = call()
        if isinstance(result, AsyncIterator):
            result = without_loop(result, partial(cannot_wait, page.callback.name))
        results = iter(arg_to_iter(result))
        if not page.late_depth or "depth" in response.meta:
            return built, results, _batch(results)
        response.meta["depth"] = 0
        recording = _batch(results)
        if response.meta.get("depth") == 0:
            del response.meta["depth"]  # DepthMiddleware counts the page as it sets this
        return built, results, recording

    built, results, recording = await trees.in_thread(size, start)
    if build:
        trees.count(built, size)
    return recording.play() if recording.finished else _batches(trees, recording, results)


async def _batches(trees: Trees, recording: Recording, rest: Iterator[Any]) -> AsyncIterator[Any]:
    while True:
        for output in recording.play():
            yield output
        if recording.finished:
            return
        recording = await trees.in_thread(0, _batch, rest)


def _batch(results: Iterator[Any]) -> Recording:
    recording = Recording()
    drain(results, recording, Journal(shared_memory=True), _BATCH, _BATCH_BYTES)
    return recording
