import logging

import pytest
from scrapy.settings import Settings
from scrapy.utils import log

from scrapy_offparse._guards.output.log_readers import may_read_arguments


class OwnFormatter(logging.Formatter):
    pass


@pytest.fixture
def handler():
    return log._get_handler(Settings({"LOG_SHORT_NAMES": True}))


def test_scrapys_own_handler_only_makes_a_text(handler):
    assert not may_read_arguments(handler)


def test_the_projects_formatter_may_do_more(handler):
    handler.setFormatter(OwnFormatter())
    assert may_read_arguments(handler)


@pytest.mark.skipif(not hasattr(log, "_ColoredFormatter"), reason="needs Scrapy 2.20")
@pytest.mark.parametrize("cls", [logging.Formatter, OwnFormatter])
def test_colours_hide_no_formatter(handler, cls):
    handler.setFormatter(log._ColoredFormatter(cls(), logging.Formatter()))
    assert may_read_arguments(handler) is (cls is OwnFormatter)
