import json
import sys
import threading
import traceback

import pytest

from scrapy_offparse._workers.wire.exceptions import Carrier
from scrapy_offparse._workers.wire.pickling import Known, pack, unpack


class Picky(ValueError):
    def __init__(self, url, *, code):
        super().__init__(f"{url} gave {code}")
        self.code = code


class Holding(KeyError):
    def __str__(self):
        return f"locked: {self.args[0].locked()}"


@pytest.fixture
def cross(here, there):
    return lambda error: unpack(there, pack(here, Carrier(here, Known()).portable(error)).data)[0]


@pytest.mark.parametrize(
    "error",
    [
        KeyError("a"),
        FileNotFoundError(2, "No such file", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        json.JSONDecodeError("Expecting", "x", 0),
        StopIteration(3),
        Picky("/a", code=7),
        ValueError(threading.Lock()),
    ],
    ids=lambda error: type(error).__name__,
)
def test_the_type_text_and_attributes_survive(cross, error):
    copy = cross(error)
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_an_error_that_cannot_be_copied_is_imitated(cross):
    copy = cross(Holding(threading.Lock()))
    assert isinstance(copy, Holding) and str(copy) == "locked: False"


def test_the_frames_and_the_cause_survive(cross):
    with pytest.raises(ValueError) as caught:
        try:
            json.loads("{")
        except ValueError as error:
            raise ValueError("outer") from error
    copy = cross(caught.value)
    assert type(copy.__cause__) is json.JSONDecodeError and copy.__suppress_context__
    for ours, original in ((copy, caught.value), (copy.__cause__, caught.value.__cause__)):
        assert traceback.extract_tb(ours.__traceback__) == traceback.extract_tb(
            original.__traceback__
        )


def test_a_circular_chain_and_a_runaway_recursion_are_cut_short(cross):
    def recurse():
        recurse()

    with pytest.raises(RecursionError) as caught:
        recurse()
    assert len(traceback.extract_tb(cross(caught.value).__traceback__)) == 120
    error = ValueError("a")
    error.__cause__ = error
    assert str(cross(error).__cause__) == "a"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs exception groups")
def test_a_group_keeps_its_members(cross):
    copy = cross(ExceptionGroup("many", [Picky("/a", code=7), KeyError(1)]))  # noqa: F821
    assert list(map(type, copy.exceptions)) == [Picky, KeyError]
