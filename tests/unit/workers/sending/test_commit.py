import pytest

from scrapy_offparse._guards.state.places import SETTINGS
from scrapy_offparse._guards.state.tables import ADD, PUT, Entry, TableReads
from scrapy_offparse._guards.state.watch import Edit
from scrapy_offparse._reasons import Cause
from scrapy_offparse._workers.wire.messages import CALL, Done, Refused


def using(table, *, present=None, entries=(), written=()):
    """The report of a job that has used one table."""
    return {
        "tables": {table: TableReads(present or {})},
        "entries": [Entry(table, *entry) for entry in entries],
        "written_keys": {table: list(written)},
    }


def test_writes_reach_their_own_owners_original_objects(stage):
    (other,) = (owner for owner in stage.owners.values() if owner is not stage.owner)
    rows, seen = stage.owner.rows, stage.place("seen")
    done = stage.commit(
        stage.pack(),
        read=["limit", "rows", "count", "seen"],
        report=using(seen, present={"b": False}, written="b"),
        edits=[Edit(rows, [1, 2])],
        bindings=[(stage.place("limit"), 4), (stage.place("alias"), rows)],
        sums=[(stage.place("count"), [1, 1])],
        operations={seen: [(PUT, "b", None)]},
    )
    assert type(done) is Done
    assert stage.owner.alias is stage.owner.rows is rows == [1, 2]
    assert (stage.owner.limit, stage.owner.count, stage.owner.seen) == (4, 2, {"a", "b"})
    assert vars(other) == vars(type(other)())


@pytest.mark.parametrize(
    ("change", "over"),
    [
        ("owner.limit = 4", "{label}.limit"),
        ("del owner.limit", "{label}.limit"),
        ("owner.rows.append(2)", "{label}.rows"),
        ("owner.seen = set()", "{label}.seen"),
        ("owner.missing = 1", "{label}.missing"),
        ("owner.count = None", "{label}.count"),
        ("settings['SHOP_KEY'] = 2", "the setting SHOP_KEY"),
        ("meta['depth'] = 2", "what its request carries"),
    ],
)
def test_a_change_to_what_a_job_read_is_a_conflict_and_nothing_is_written(stage, change, over):
    meta = {"depth": 1}
    stage.pack(), stage.cache.reach.data.setdefault((SETTINGS, "SHOP_KEY"))
    reads = stage.pack(meta)
    exec(change, {**vars(stage), "meta": meta})
    read = ["limit", "rows", "seen", "missing", "count"]
    conflict = stage.commit(reads, read=read, bindings=[(stage.place("last"), 1)])
    assert conflict.reason.cause is Cause.CONFLICT
    assert conflict.reason.detail.endswith(f"over {over.format(**vars(stage))}")
    assert not hasattr(stage.owner, "last")


@pytest.mark.parametrize("change", ["RATE = 3", "Tariff.vat = 0", "Tariff.new = 0", "Work.new = 0"])
def test_a_change_to_the_projects_globals_or_classes_makes_a_job_stale(stage, change):
    reads = stage.pack()
    exec(change, vars(stage.module))
    refused = stage.commit(reads, bindings=[(stage.place("last"), 1)])
    assert refused.reason.cause is Cause.STALE and not hasattr(stage.owner, "last")
    assert change.split(".")[0].split()[0] in refused.reason.detail


def test_an_attribute_that_the_job_did_not_read_may_change(stage):
    reads = stage.pack()
    for owner in stage.owners.values():
        owner.rows.append(2)
        owner.limit += owner is not stage.owner
    assert type(stage.commit(reads, read=["limit"])) is Done


def test_marked_work_conflicts_only_if_it_writes(new_stage):
    stage = new_stage(is_marked=True)
    reads, stage.owner.limit = stage.pack(), 4
    assert type(stage.commit(reads, read=["limit"])) is Done
    writing = stage.commit(reads, read=["limit"], bindings=[(stage.place("last"), 1)])
    assert writing.reason.cause is Cause.CONFLICT


@pytest.mark.parametrize(("is_read", "second", "total"), [(False, Done, 2), (True, Refused, 1)])
def test_two_jobs_may_add_to_a_counter_unless_they_look_at_it(stage, is_read, second, total):
    report = {"counters": {stage.place("count")} if is_read else set()}
    outcomes = [
        stage.commit(reads, read=["count"], report=report, sums=[(stage.place("count"), [1])])
        for reads in (stage.pack(), stage.pack())
    ]
    assert (list(map(type, outcomes)), stage.owner.count) == ([Done, second], total)


def test_two_jobs_conflict_in_a_table_only_over_the_same_key(stage):
    table, outcomes = stage.place("seen"), []
    for key, reads in [(key, stage.pack()) for key in "bcb"]:
        report = using(table, present={key: False}, written=key)
        outcomes.append(stage.commit(reads, report=report, operations={table: [(PUT, key, None)]}))
    assert list(map(type, outcomes)) == [Done, Done, Refused]
    assert stage.owner.seen == {"a", "b", "c"}


@pytest.mark.parametrize(("live", "outcome"), [([1], Done), ([1, 2], Refused), ([1.0], Refused)])
def test_an_entry_must_be_as_the_job_saw_it(stage, live, outcome):
    reads, stage.owner.groups["a"] = stage.pack(), live
    report = using(stage.place("groups"), entries=[("a", [1])])
    assert type(stage.commit(reads, report=report)) is outcome


def test_an_entry_that_was_also_sent_by_another_route_is_refused(stage):
    stage.owner.groups["a"], table = stage.owner.rows, stage.place("groups")
    refused = stage.commit(stage.pack(), report=using(table, entries=[("a", [1])]))
    assert (refused.reason.cause, refused.whole) == (Cause.LIMIT, table)


def test_a_sum_onto_an_entry_that_is_no_number_is_refused_before_any_write(stage):
    reads, table = stage.pack(), stage.place("totals")
    stage.owner.totals["a"] = "text"
    refused = stage.commit(
        reads,
        report=using(table, written="a"),
        edits=[Edit(stage.owner.rows, [])],
        operations={table: [(ADD, "a", (0, 1))]},
    )
    assert (refused.reason.cause, refused.whole) == (Cause.LIMIT, table)
    assert (stage.owner.rows, stage.owner.totals) == ([1], {"a": "text"})


@pytest.mark.parametrize(("is_carried", "outcome"), [(True, Done), (False, Refused)])
def test_only_an_object_that_was_watched_may_be_edited(stage, is_carried, outcome):
    target = [1]
    reads = stage.pack([target] if is_carried else [])
    reads.known.add(CALL, {0: target})
    assert type(stage.commit(reads, edits=[Edit(target, [2])])) is outcome
    assert target == ([2] if is_carried else [1])
