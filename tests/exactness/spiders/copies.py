"""Callbacks that could tell a careless copy from its original."""

import math
from collections import OrderedDict, defaultdict, deque

import scrapy

from tests.exactness.spiders.base import Laps, told

MARKERS = {
    "text": "not known",
    "name": "unknown",
    "bytes": b"not known",
    "number": 10**9,
    "float": -1.5,
    "nan": float("nan"),
    "library's nan": math.nan,
    "tuple": (0, "none"),
    "object": object(),
}
UNKNOWN = "no price"
STOP_WORDS = frozenset(f"word {n}" for n in range(50))


def markers_among(values):
    return [name for name, marker in MARKERS.items() if any(v is marker for v in values)]


def sparse(members):
    """A set whose table is far larger than that of a copy."""
    padding = range(10_000, 10_300)
    made = {*members, *padding}
    for each in padding:
        made.remove(each)
    return made


class Several(dict):
    def __setitem__(self, key, value):
        self.setdefault(key, []).append(value)

    def __iter__(self):
        return iter(())


class Shouting(OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value + "!")


class Doubling(list):
    def append(self, value):
        super().append(value * 2)

    def extend(self, values):
        for value in values:
            self.append(value)


class Recent(deque):
    def __init__(self):
        super().__init__(maxlen=2)

    def append(self, value):
        super().append(value + 1)


class Cents(int):
    def __new__(cls, euros):
        return super().__new__(cls, euros * 100)


class Tag(str):
    def __new__(cls, name):
        return super().__new__(cls, f"#{name}")


class Pair(tuple):
    def __new__(cls, first, second):
        return super().__new__(cls, (first, second))


class Shifted(set):
    def __init__(self, members):
        super().__init__(member + 1 for member in members)


def subclassed():
    several, shouting, doubling, recent = Several(), Shouting(), Doubling(), Recent()
    several["a"], shouting["a"] = 1, "b"
    doubling.append(1)
    recent.append(1)
    return [several, shouting, doubling, recent, Cents(2), Tag("a"), Pair(1, 2), Shifted([1, 2])]


class Describe:
    def process_item(self, item):
        if "markers" in item:
            item["value"] = markers_among(item.pop("markers"))
        if "shown" in item:
            item["value"] = repr(item.pop("shown"))
        return item


class Copies(Laps):
    custom_settings = {"ITEM_PIPELINES": {Describe: 1}, "WITNESS_REQUESTS": False}

    def __init__(self, **arguments):
        from receipts import Receipt, Voucher

        super().__init__(**arguments)
        self.markers, self.subclassed = list(MARKERS.values()), subclassed()
        self.columns = sparse(f"column {n}" for n in range(20))
        self.order = list(self.columns)
        self.edited, self.popped, self.read_again = (sparse([64, 1, 32]) for _ in range(3))
        self.subtracted = sparse([64, 1, 32])
        self.prices = dict.fromkeys(range(300), UNKNOWN)
        self.notes = dict.fromkeys(range(300), MARKERS["text"])
        self.groups = defaultdict(set, a={0})
        self.receipt, self.voucher = Receipt(), Voucher()
        self.receipt.note = self.voucher.note = "kept"

    def extras(self, case):
        return {"meta": {"markers": list(MARKERS.values()), "columns": self.columns}}

    def final(self):
        return {"edited": list(self.edited), "group": list(self.groups["a"])}

    def case_subclasses_sent(self, response):
        yield told(response, repr(self.subclassed))

    def case_subclasses_yielded(self, response):
        yield told(response, shown=subclassed())

    def case_markers_carried(self, response):
        yield told(response, markers_among(response.meta["markers"]))

    def case_markers_in_state(self, response):
        yield told(response, markers_among(self.markers))

    def case_markers_yielded(self, response):
        yield told(response, markers=list(MARKERS.values()))

    def case_markers_passed_on(self, response):
        yield told(response, markers=[*response.meta["markers"]])

    def case_markers_in_a_row(self, response):
        meta = {str(n): marker for n, marker in enumerate(response.meta["markers"][:7])}
        yield scrapy.Request(response.url.replace("lap=", "next="), self.from_row, meta=meta)

    def from_row(self, response):
        yield told(response, markers_among(response.meta.values()))

    def case_marker_from_a_table(self, response):
        yield told(response, markers=[self.notes[1]])

    def case_marker_in_a_table(self, response):
        yield told(response, self.prices[1] is UNKNOWN)

    def case_literals(self, response):
        price, name = "no price", "unknown"
        yield told(response, [price is UNKNOWN, name is response.meta["markers"][1]])

    def case_nan(self, response):
        markers = response.meta["markers"]
        yield told(response, [math.nan in markers, MARKERS["nan"] in markers, -math.nan in markers])

    def case_set_sent(self, response):
        columns = response.meta["columns"]
        is_shown = repr(columns) == f"{{{repr(self.order)[1:-1]}}}"
        yield told(response, [list(self.columns) == self.order == [*columns], is_shown])

    def case_set_for_membership(self, response):
        yield told(response, ["word 1" in STOP_WORDS, sorted({"word 2", "b"} - STOP_WORDS)])

    def case_set_edited(self, response):
        edited = self.edited
        edited.update([1025, 513])
        edited.discard(32)
        yield told(response)

    def case_set_subtracted(self, response):
        subtracted = self.subtracted
        subtracted -= {32}
        yield told(response)

    def case_set_in_a_table(self, response):
        for member in (24, 16, 8):
            self.groups["a"].add(member)
        yield told(response)

    def case_set_popped(self, response):
        popped = self.popped
        yield told(response, popped.pop())

    def case_set_read_after_an_edit(self, response):
        self.read_again.add(8)
        yield told(response, list(self.read_again))

    def case_set_yielded(self, response):
        yield told(response, shown=[set(range(40, 0, -8)), frozenset([7, 15, 23])])

    def case_sparse_set_yielded(self, response):
        yield told(response, shown=sparse([64, 1, 32]))

    def case_lossy_library(self, response):
        yield told(response, self.receipt.note)

    def case_faithful_library(self, response):
        yield told(response, self.voucher.note)
