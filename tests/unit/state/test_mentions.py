from scrapy_offparse._state.mentions import entries_named_by, mentioned


class Nosy:
    asked = []

    def __getattribute__(self, name):
        Nosy.asked.append(name)
        raise KeyError(name)


CODES = set(range(30))


def helper():
    return CODES


class Shop:
    sizes = [1, 2]

    def __init__(self):
        self.prices, self.unused = dict.fromkeys(range(500)), list(range(4000))

    def parse(self):
        return self.price(), helper()

    def price(self):
        return self.prices, self.sizes


def test_the_entries_that_a_callback_and_its_helpers_name_are_counted():
    assert entries_named_by(Shop.parse, Shop()) == 532


def test_no_object_of_the_users_is_asked_anything():
    namespace = {"__name__": __name__, "CONFIG": Nosy()}
    exec("def parse(self): return CONFIG.css, self.options", namespace)
    cls = type("Store", (), {"options": Nosy()})
    assert mentioned(namespace["parse"], cls) == {"CONFIG", "css", "options"}
    assert entries_named_by(namespace["parse"], cls()) == 0
    assert not Nosy.asked
