import logging
import pickle

from scrapy_offparse._dispatch.run.texts import _Template


def record_with(ready):
    template = _Template("From %(src)s\n%(item)s")
    template.find_texts = lambda item: ready
    return logging.LogRecord("", 10, "", 0, template, ({"src": "a", "item": {"n": 1}},), None)


def test_a_ready_text_is_shown_and_the_record_keeps_its_item():
    record = record_with((None, ("ready",)))
    assert record.getMessage() == "From a\nready"
    assert record.args["item"] == {"n": 1}


def test_an_item_that_has_changed_is_shown_as_it_is():
    assert record_with(None).getMessage() == "From a\n{'n': 1}"


def test_a_record_can_be_sent_to_another_process():
    assert type(pickle.loads(pickle.dumps(record_with(None))).msg) is str
