import pytest

from scrapy_offparse._guards.code.project_image import ProjectImage
from scrapy_offparse._guards.code.reach import Reach
from scrapy_offparse._guards.state.places import SPIDER, classes_of, of_class, of_module
from scrapy_offparse._guards.state.sizes import Limits

SOURCE = """
    import scrapy

    USED = UNUSED = 1

    class Prices:
        vat = rate = 2

    class Shop(scrapy.Spider):
        name = "shop"
        limit = idle = 3

        def parse(self, response):
            self.last = self.settings["SHOP_KEY"], "NO_SETTING", USED, Prices.vat
            self.helper(self.limit)
            print(self.seen)
            self.seen.add(1)
            yield response.follow("a", self.other)

        def helper(self, limit):
            return self.deep

        def other(self, response):
            return UNUSED, self.idle, self.elsewhere
"""


@pytest.fixture
def module(user_module):
    return user_module(SOURCE)


def reach_of(module, *names):
    owners = {SPIDER: module.Shop(seen=set(), last=None, deep=1, elsewhere=2)}
    blank = ProjectImage(classes_of(owners), vars, forks=True, is_marked=False)
    reach = Reach(owners, blank, Limits())
    for name in names:
        reach.add_entry(getattr(owners[SPIDER], name))
    return reach


def names(places, holder):
    return {name for each, name in places if each == holder}


def test_only_what_a_callback_mentions_is_reached(module):
    reach = reach_of(module, "parse")
    assert names(reach.code, of_module(module.__name__)) == {"USED", "Prices", "print"}
    assert {name for _, name in reach.shared} == {"USED", "vat", "rate"}


def test_an_attribute_that_is_only_assigned_is_not_sent(module):
    assert names(reach_of(module, "parse").data, SPIDER) == {"seen", "deep"}


def test_a_method_that_is_named_as_a_callback_is_not_followed(module):
    reach, shop = reach_of(module, "parse"), of_class(module.Shop)
    assert (names(reach.code, shop), names(reach.data, shop)) == ({"parse", "helper"}, {"limit"})


def test_more_code_reaches_more(module):
    before = reach_of(module, "parse").size
    assert reach_of(module, "parse", "parse", "helper").size == before
    assert reach_of(module, "parse", "other").size > before


def test_a_message_points_at_the_write_and_not_at_the_first_mention(module):
    line = SOURCE.splitlines().index("            self.seen.add(1)") + 1
    assert reach_of(module, "parse").site_of("seen").endswith(f".py:{line}")


def test_code_that_is_objected_to_adds_nothing(module):
    module.UNUSED = (each for each in "a")
    reach = reach_of(module, "parse")
    before, reason = reach.size, reach.add([(of_class(module.Shop), "other")])
    assert "UNUSED, which holds a generator" in reason.detail and "other" in reason.site
    assert reach.size == before
