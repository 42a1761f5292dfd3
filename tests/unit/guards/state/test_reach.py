import pytest
from scrapy.settings import Settings

from scrapy_offparse._guards.code.reach import Reach
from scrapy_offparse._guards.state.places import SETTINGS, SPIDER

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

        def by_type(self, response):
            return type(response) is dict

        def by_name(self, response):
            return type(response).__name__, type(self).limit

        def by_vars(self, response):
            return vars(Prices)
"""


@pytest.fixture
def module(user_module):
    return user_module(SOURCE)


def reach_of(module, *code):
    spider = module.Shop(seen=set(), last=None, deep=1, elsewhere=2)
    reach = Reach({SPIDER: spider}, Settings({"SHOP_KEY": 1}))
    for each in code:
        reach.add_code(each)
    reach.settle()
    return reach


def names(reach, owner):
    return {name for holder, name in reach.places.values() if holder is owner}


def test_only_what_a_callback_mentions_is_reached(module):
    reach = reach_of(module, module.Shop.parse, module.Prices)
    assert names(reach, module) == {"USED", "Prices", "print"}
    assert names(reach, module.Prices) == {"vat"}
    assert names(reach, SETTINGS) == {"SHOP_KEY"}


def test_an_attribute_that_is_only_assigned_is_not_sent(module):
    assert names(reach_of(module, module.Shop.parse), SPIDER) == {"seen"}


def test_a_method_that_is_named_as_a_callback_is_not_followed(module):
    assert names(reach_of(module, module.Shop.parse), module.Shop) == {"helper", "limit"}


def test_more_code_reaches_more(module):
    reach = reach_of(module, module.Shop.parse)
    before = reach.extent()
    reach.add_code(module.Shop.parse)
    assert reach.extent() == before
    reach.add_code(module.Shop.helper)
    reach.settle()
    assert reach.extent() > before
    assert names(reach, SPIDER) == {"seen", "deep"}


def test_a_message_points_at_the_write_and_not_at_the_first_mention(module):
    line = SOURCE.splitlines().index("            self.seen.add(1)") + 1
    assert reach_of(module, module.Shop.parse).site_of("seen").endswith(f".py:{line}")


def test_looking_at_a_type_is_told_from_naming_it(module):
    assert reach_of(module, module.Shop.by_type).inspects_types
    assert not reach_of(module, module.Shop.by_name).inspects_types


def test_code_that_reads_a_namespace_reaches_all_of_its_data(module):
    reach = reach_of(module, module.Shop.by_vars, module.Prices)
    assert names(reach, module.Prices) == {"vat", "rate"}
