import os

import pytest

from scrapy_offparse._reasons import Cause, Reason

COUNTED_APART = {
    *(Cause.OPTED_OUT, Cause.DEBUGGING, Cause.MARKED, Cause.THREAD_POOL, Cause.ASYNC),
    *(Cause.SMALL, Cause.CHEAP, Cause.FIRST_RUN, Cause.STARTING, Cause.CHECKED, Cause.CONFLICT),
}


@pytest.mark.parametrize("cause", Cause)
def test_causes_in_the_code_share_a_stat_and_the_others_have_their_own(cause):
    expected = (cause.name.lower(), False) if cause in COUNTED_APART else ("needs_reactor", True)
    assert (Reason(cause).stat_key, Reason(cause).needs_reactor) == expected


def test_only_what_is_no_fault_of_marked_code_is_no_error():
    excused = {cause for cause in Cause if Reason(cause).is_no_error}
    assert excused - {Cause.CONFLICT, Cause.STARTING} == {
        *(Cause.ORDER, Cause.NEEDS_HOOKS, Cause.LIMIT, Cause.GLOBAL),
        *(Cause.FIRST_USE, Cause.STALE, Cause.INTERNAL),
    }


@pytest.mark.parametrize(
    ("reason", "sentence"),
    [
        (Reason(Cause.MARKED), "is marked @on_reactor"),
        (Reason(Cause.ASYNC, "is an async def"), "is an async def"),
        (Reason(Cause.NEEDS_CRAWLER, "opens a shell", "f, a.py:3"), "opens a shell (f, a.py:3)"),
        (
            Reason(Cause.EFFECT, "writes a file", "f, a.py:3"),
            "writes a file, which a worker may not do (f, a.py:3)",
        ),
    ],
)
def test_a_sentence_is_made_from_the_cause_detail_and_site(reason, sentence):
    assert str(reason) == sentence


def test_the_causes_that_placement_gives_bare_have_distinct_sentences():
    causes = COUNTED_APART - {Cause.CONFLICT}
    assert len({str(Reason(cause)) for cause in causes}) == len(causes)


def test_the_first_site_stays():
    assert Reason(Cause.LIMIT).at("").at("inner").at("outer").site == "inner"


def test_a_functions_site_is_its_name_folder_file_and_line(user_module, tmp_path):
    module, reason = user_module("\n\ndef parse(): pass"), Reason(Cause.LIMIT)
    file = os.path.join(tmp_path.name, f"{module.__name__}.py")
    assert reason.at_start_of(module.parse).site == f"parse, {file}:3"
    assert reason.at_start_of(len) == reason
