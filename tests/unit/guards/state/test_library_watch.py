import sys
import sysconfig
from types import ModuleType

import pytest

from scrapy_offparse._compat import memory
from scrapy_offparse._guards.libraries import exemptions
from scrapy_offparse._guards.libraries.digests import LibraryWatch, first_difference

SOURCE = """
class Till:
    def __init__(self):
        self.name = "first"

    def rounded(self, digits=1):
        return self.name[1:2] in {"a", "b"}

RATE, FLAGS, TILL = 19, {"a": True}, Till()
"""
NAMES = frozenset({"watched_tills"})


@pytest.fixture(params=["views", "contents"])
def library(request, monkeypatch):
    if request.param == "contents":
        monkeypatch.setattr(memory, "_SPANS", {})
    module = ModuleType("watched_tills")
    module.__file__ = f"{sysconfig.get_path('purelib')}/watched_tills.py"
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(SOURCE, vars(module))
    return module


@pytest.mark.parametrize("forks", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        "RATE = 21",
        "FLAGS['b'] = FLAGS.pop('a')",
        "TILL.name = 'second'",
        "TILL.coins = 1",
        "Till.rounded.__defaults__ = (2,)",
        "Till.rounded.is_exact = True",
        "Till.rounded = Till.__init__",
    ],
)
def test_a_change_shows(library, forks, change):
    watch = LibraryWatch(frozenset(), forks=forks)
    before = watch.state(NAMES).digests
    assert watch.state(NAMES).digests is before
    exec(change, vars(library))
    assert first_difference(before, watch.state(NAMES).digests) == "watched_tills"


def test_changes_that_are_undone_soon_stop_costing_an_image(library, monkeypatch):
    watch = LibraryWatch(frozenset(), forks=True)
    before = watch.state(NAMES).digests
    for turn in range(6):
        exec("RATE = 21; RATE = 19", vars(library))
        assert watch.state(NAMES).digests is before
        if turn == 2:
            monkeypatch.delattr("scrapy_offparse._guards.libraries.digests.LibraryImage")


@pytest.mark.parametrize(
    "change", ["RATE = 19.0", "del RATE", "COINS = 1", "TILL.name = 'second'", "FLAGS['b'] = 1"]
)
def test_a_listed_name_may_be_bound_anew_at_no_cost_and_hides_no_change(
    library, monkeypatch, change
):
    monkeypatch.setitem(exemptions._DERIVED, "watched_tills", {"last"})
    watch = LibraryWatch(frozenset(), forks=True)
    before = watch.state(NAMES)
    for _ in range(4):
        exec("last = TILL.last = object()", vars(library))
        assert watch.state(NAMES) is before
    exec(change, vars(library))
    assert first_difference(before.digests, watch.state(NAMES).digests) == "watched_tills"


@pytest.mark.parametrize("change", ["ROWS[700]['n'] = 0", "ROWS[5]['tags'] = []", "ROWS.pop()"])
def test_a_change_shows_in_a_long_list_of_rows(library, change):
    library.ROWS = [{"n": n} for n in range(2000)]
    watch = LibraryWatch(frozenset(), forks=True)
    before = watch.state(NAMES).digests
    exec(change, vars(library))
    assert first_difference(before, watch.state(NAMES).digests) == "watched_tills"


@pytest.mark.parametrize("forks", [True, False])
def test_a_counter_behind_a_bound_method_shows(library, forks):
    exec("import itertools; number = itertools.count().__next__", vars(library))
    watch = LibraryWatch(frozenset(), forks=forks)
    before = watch.state(NAMES).digests
    library.number()
    assert first_difference(before, watch.state(NAMES).digests) == "watched_tills"


@pytest.mark.parametrize(
    ("value", "is_a_handle"),
    [
        *(
            (each, True)
            for each in ("queue.SimpleQueue()", "zlib.compressobj()", "hashlib.blake2b()")
        ),
        *((each, False) for each in ("object()", "list[int]", "slice(1)", "...")),
    ],
)
def test_a_compiled_object_of_the_standard_library_may_hide_state(library, value, is_a_handle):
    exec(f"import hashlib, queue, zlib; HELD = {value}", vars(library))
    images = LibraryWatch(frozenset(), forks=True).state(NAMES).images
    assert any(image.handle for image in images) is is_a_handle
