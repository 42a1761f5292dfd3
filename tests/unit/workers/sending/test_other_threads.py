import sys
import threading
from types import SimpleNamespace

import pytest

from scrapy_offparse._workers.pool import other_threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
NEW = 1 << 22


@pytest.mark.parametrize(
    ("name", "clock", "is_running", "found"),
    [
        ("offparse-job", 5, True, None),
        ("uploader", 5, True, "uploader"),
        (None, 0, False, None),
        (None, 0, True, "of a compiled library"),
    ],
)
def test_a_thread_that_starts_or_ends_during_the_look(monkeypatch, name, clock, is_running, found):
    started = [SimpleNamespace(native_id=NEW, ident=None, name=name)] * bool(name)
    monkeypatch.setattr(other_threads, "os", SimpleNamespace(listdir=lambda _: [NEW]))
    monkeypatch.setattr(other_threads, "_clock", lambda _: clock)
    monkeypatch.setattr(other_threads, "_is_running", lambda _: is_running)
    seen = SimpleNamespace(
        enumerate=iter([[], started]).__next__, get_native_id=threading.get_native_id
    )
    monkeypatch.setattr(other_threads, "threading", seen)
    assert other_threads.OtherThreads().one_at_work() == found
