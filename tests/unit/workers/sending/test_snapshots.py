import threading

import pytest

from scrapy_offparse._guards.state.places import of_module
from scrapy_offparse._reasons import Cause
from scrapy_offparse._workers.sending import snapshots
from scrapy_offparse._workers.wire.messages import CounterRef, TableRef, Unsendable


def kept(stage, name):
    """What workers keep between jobs."""
    return stage.pack().snapshots[stage.place(name)].shared


def test_a_job_gets_what_its_code_mentions_each_in_its_form(stage):
    stage.owner.limit = 9
    sent = stage.sent()
    assert (sent[stage.place("limit")], sent[stage.place("rows")]) == (9, [1])
    assert sent[stage.place("count")] == CounterRef(0)
    assert sent[stage.place("seen")] == TableRef(set, None, True)
    assert stage.place("idle") not in sent
    assert (of_module(stage.module.__name__), "RATE") in stage.pack().image.digests


def test_marked_work_gets_its_tables_whole(new_stage):
    stage = new_stage(is_marked=True)
    assert stage.sent()[stage.place("seen")] == {"a"}


def test_a_table_that_has_proved_to_be_needed_whole_is_sent_so(stage):
    stage.pack()
    stage.cache.whole.add(stage.place("seen"))
    assert stage.sent()[stage.place("seen")] == {"a"}


@pytest.mark.parametrize(
    ("change", "name", "is_renewed"),
    [
        ("owner.limit = 4", "limit", True),
        ("owner.limit = 3.0", "limit", True),
        ("del owner.limit", "limit", True),
        ("owner.rows.append(2)", "rows", True),
        ("owner.rows = [1]", "rows", True),
        ("owner.seen = {'a'}", "seen", True),
        ("owner.count += 1", "count", True),
        ("owner.limit = 3", "limit", False),
        ("owner.idle = owner.new = 1", "rows", False),
        ("owner.seen.add('b')", "seen", False),
    ],
)
def test_a_snapshot_is_renewed_only_when_what_it_holds_changes(stage, change, name, is_renewed):
    before = kept(stage, name)
    exec(change, dict(vars(stage)))
    after = kept(stage, name)
    assert (after is not before) is is_renewed
    assert kept(stage, name) is after


def test_places_that_keep_changing_soon_cost_the_others_nothing(stage):
    def others_after(number):
        stage.owner.limit = stage.owner.count = number
        return [kept(stage, name) for name in ("rows", "seen", "totals", "groups")]

    assert [others_after(number) for number in range(10, 14)][-1] == others_after(99)
    assert stage.sent()[stage.place("limit")] == 99


def test_a_value_that_cannot_travel_is_left_out_until_it_is_replaced(stage):
    stage.owner.limit = threading.Lock()
    sent = stage.sent()
    assert type(sent[stage.place("limit")]) is Unsendable
    reason = sent[stage.place("limit")].reason
    assert reason.cause is Cause.CANNOT_COPY
    assert f"{stage.label}.limit" in reason.detail
    assert sent[stage.place("rows")] == [1]
    stage.owner.limit = 4
    assert stage.sent()[stage.place("limit")] == 4


def test_so_is_one_that_is_too_large(stage, monkeypatch):
    monkeypatch.setattr(snapshots, "_LARGEST", 50_000)
    stage.owner.limit, stage.owner.rows = "x" * 90_000, ["y" * 20_000]
    sent = stage.sent()
    assert "too large" in sent[stage.place("limit")].reason.detail
    assert sent[stage.place("rows")] == stage.owner.rows


def test_a_place_that_a_job_asks_for_comes_alone_and_goes_with_later_jobs(stage):
    assert len(stage.cache.more(stage.place("idle"), stage.pack(), is_code=False)) == 1
    assert stage.sent()[stage.place("idle")] == "unused"


def test_a_place_that_it_points_into_then_counts_as_read(stage):
    stage.owner.idle, reads = [stage.owner.rows], stage.pack()
    stage.owner.rows.append(2)
    stage.cache.more(stage.place("idle"), reads, is_code=False)
    assert stage.commit(reads, read=["idle"]).reason.cause is Cause.CONFLICT


def test_a_call_that_brings_new_code_is_packed_once_its_globals_are_known(stage, user_module):
    module = user_module("FEE = 7\ndef fee(): return FEE")
    assert stage.cache.pack_call(module.fee, stage.pack().known, None) is None
    assert (of_module(module.__name__), "FEE") in stage.pack(module.fee).image.digests


@pytest.mark.parametrize(
    ("now", "then", "expected"),
    [(10**30, int("1" + "0" * 30), True), (1, True, False), (0.0, -0.0, False), ([], [], False)],
)
def test_atoms_are_equal_only_if_code_cannot_tell_them_apart(stage, now, then, expected):
    stage.owner.limit = then
    snapshot = stage.pack().snapshots[stage.place("limit")]
    assert snapshot.holds(now, by_identity=False) is expected
    assert not snapshot.holds(now, by_identity=True)
