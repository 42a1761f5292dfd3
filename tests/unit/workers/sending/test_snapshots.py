import threading

import pytest

from scrapy_offparse._guards.state.places import SETTINGS
from scrapy_offparse._guards.stopping import NeedsReactor
from scrapy_offparse._reasons import Cause
from scrapy_offparse._workers.sending import snapshot_cache
from scrapy_offparse._workers.sending.snapshot import is_equal_atom
from scrapy_offparse._workers.wire.messages import CounterRef, ModuleName, TableRef, Unsendable


def kept(stage):
    """The snapshot that workers keep between jobs."""
    return stage.cache.current()[0][0]


def test_a_job_gets_what_its_code_mentions_each_in_its_form(stage):
    stage.owner.limit = 9
    sent = stage.sent()
    assert (sent[stage.place("limit")], sent[stage.place("rows")]) == (9, [1])
    assert sent[ModuleName(stage.module.__name__), "RATE"] == 2
    assert (sent[stage.module.Tariff, "vat"], sent[SETTINGS, "SHOP_KEY"]) == (20, 1)
    assert sent[stage.place("count")] == CounterRef(stage.token("count"), 0)
    assert sent[stage.place("seen")] == TableRef(stage.token("seen"), set, None, True)
    assert stage.place("idle") not in sent


def test_marked_work_gets_its_tables_whole(new_stage):
    stage = new_stage(is_marked=True)
    assert stage.sent()[stage.place("seen")] == {"a"}


def test_a_table_that_has_proved_to_be_needed_whole_is_sent_so(stage):
    kept(stage)
    stage.cache.packing.whole.add(stage.token("seen"))
    assert stage.sent()[stage.place("seen")] == {"a"}


@pytest.mark.parametrize(
    ("change", "is_renewed"),
    [
        ("owner.limit = 4", True),
        ("owner.limit = 3.0", True),
        ("del owner.limit", True),
        ("owner.rows.append(2)", True),
        ("owner.rows = [1]", True),
        ("owner.seen = {'a'}", True),
        ("owner.new = 1", True),
        ("module.RATE = 3", True),
        ("module.Tariff.vat = 0", True),
        ("module.Tariff.new = 0", True),
        ("settings['SHOP_KEY'] = 2", True),
        ("owner.limit = 3", False),
        ("owner.idle = 1", False),
        ("owner.count += 1", False),
        ("owner.seen.add('b')", False),
    ],
)
def test_the_snapshot_is_renewed_only_when_what_it_holds_changes(stage, change, is_renewed):
    before = kept(stage)
    exec(change, dict(vars(stage)))
    after = kept(stage)
    assert (after is not before) is is_renewed
    assert kept(stage) is after


def test_each_job_gets_a_counters_current_value(stage):
    kept(stage)
    stage.owner.count = 5
    assert stage.sent()[stage.place("count")].value == 5


def test_a_place_that_keeps_changing_goes_with_each_job(stage):
    for limit in range(10, 11 + snapshot_cache._CHANGES_TO_BE_VOLATILE):
        stage.owner.limit = limit
        before = kept(stage)
    stage.owner.limit = 99
    assert stage.sent()[stage.place("limit")] == 99
    assert kept(stage) is before


def quieten(stage):
    for _ in range(snapshot_cache._QUIET_JOBS + 2):
        kept(stage)


def test_a_quiet_snapshot_is_trusted_but_still_looked_at_now_and_then(stage):
    quieten(stage)
    before, stage.owner.limit = kept(stage), 4
    assert kept(stage) is before and stage.cache.was_trusted
    assert any(kept(stage) is not before for _ in range(snapshot_cache._JOBS_PER_LOOK))


@pytest.mark.parametrize("is_marked", [False, True], ids=["distrusted", "marked"])
def test_a_change_is_seen_at_once_where_there_is_no_trust(new_stage, is_marked):
    stage = new_stage(is_marked=is_marked)
    quieten(stage)
    stage.owner.limit = 4
    if not is_marked:
        stage.cache.distrust()
    assert stage.sent()[stage.place("limit")] == 4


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


def test_the_largest_value_is_left_out_of_a_snapshot_that_is_too_large(stage, monkeypatch):
    monkeypatch.setattr(snapshot_cache, "_LARGEST", 100_000)
    stage.owner.limit, stage.owner.rows = "x" * 90_000, ["y" * 20_000]
    sent = stage.sent()
    assert "too large" in sent[stage.place("limit")].reason.detail
    assert sent[stage.place("rows")] == stage.owner.rows


def test_a_place_that_a_job_asks_for_comes_alone_and_goes_with_later_jobs(stage):
    reads = stage.pack()
    more = stage.cache.more(stage.place("idle"), reads.snapshots, reads.known)
    assert list(more.sent) == [stage.place("idle")]
    assert stage.sent()[stage.place("idle")] == "unused"


def test_a_job_stops_if_what_it_asks_for_changes_the_form_of_what_it_has(stage, user_module):
    stage.owner.idle = user_module("def make(): return type").make
    stage.cache.packing._quick = True
    reads = stage.pack()
    with pytest.raises(NeedsReactor) as stopped:
        stage.cache.more(stage.place("idle"), reads.snapshots, reads.known)
    assert stopped.value.reason.cause is Cause.FIRST_USE


def test_a_call_that_brings_new_code_is_packed_once_its_globals_are_sent(stage, user_module):
    module = user_module("FEE = 7\ndef fee(): return FEE")
    assert stage.cache.pack_call(module.fee, stage.cache.current()[2]) is None
    assert stage.sent()[ModuleName(module.__name__), "FEE"] == 7
    assert stage.cache.pack_call(module.fee, stage.cache.current()[2]) is not None


def test_a_snapshot_names_its_changes_and_can_pass_over_unread_attributes(stage):
    snapshot, rate = kept(stage), (stage.module, "RATE")
    stage.owner.limit = stage.module.RATE = 0
    assert set(snapshot.changes()) == {stage.place("limit"), rate}
    assert set(snapshot.changes({stage.place("limit")})) == {stage.place("limit"), rate}
    assert set(snapshot.changes({stage.place("rows")})) == {rate}


@pytest.mark.parametrize(
    ("now", "then", "expected"),
    [(10**30, int("1" + "0" * 30), True), (1, True, False), (0.0, -0.0, False), ([], [], False)],
)
def test_atoms_are_equal_only_if_code_cannot_tell_them_apart(now, then, expected):
    assert is_equal_atom(now, then) is expected
