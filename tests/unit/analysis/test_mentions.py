import sys

from scrapy_offparse._guards.code.mentions import mentioned, values_named_by
from scrapy_offparse._guards.code.sites import Use
from scrapy_offparse._guards.state.sizes import entries_in

neighbour = sys.modules[__name__]


class Nosy:
    asked = []

    def __getattribute__(self, name):
        Nosy.asked.append(name)
        raise KeyError(name)


CODES = set(range(30))


def helper():
    return CODES


class Sizes:
    known = [1, 2, 3]


class Shop:
    sizes = [1, 2]

    def __init__(self):
        self.prices, self.unused = dict.fromkeys(range(500)), list(range(4000))

    def parse(self):
        return self.price(), helper()

    def price(self):
        return self.prices, self.sizes


def tables_named_by(function, spider):
    named = values_named_by(function, spider)
    return {len(value): use for value, use in named if type(value) in (dict, list, set)}


def entries_named_by(function, spider):
    return entries_in((value for value, _ in values_named_by(function, spider)), skip=[spider])


def test_the_values_that_a_callback_and_its_helpers_name_are_found():
    assert tables_named_by(Shop.parse, Shop()).keys() == {2, 30, 500}
    assert entries_named_by(Shop.parse, Shop()) == 532


def test_values_and_helpers_are_found_through_a_module_or_a_class():
    assert tables_named_by(lambda: neighbour.CODES, None).keys() == {30}
    assert tables_named_by(lambda: neighbour.helper(), None).keys() == {30}
    assert tables_named_by(lambda: Sizes.known, None).keys() == {3}


def test_what_another_object_does_under_the_same_name_is_no_use():
    def parse(self, table):
        self.unused.append(1)
        return table.unused

    assert tables_named_by(parse, Shop()) == {4000: Use.PUT}


def test_no_object_of_the_users_is_asked_anything():
    namespace = {"__name__": __name__, "CONFIG": Nosy()}
    exec("def parse(self): return CONFIG.css, self.options", namespace)
    cls = type("Store", (), {"options": Nosy()})
    assert mentioned(namespace["parse"], cls) == {"CONFIG", "css", "options"}
    assert entries_named_by(namespace["parse"], cls()) == 0
    assert not Nosy.asked
