"""Where state lives. In the code, $n is the seed, $first the first value and $v a new one."""

from dataclasses import dataclass

EARLY = ("import", "__init__", "from_crawler", "start", "spider_opened", "earlier callback")
MID_CRAWL = ("response_received", "item_scraped", "sibling callback")
ANY_TIME = EARLY + MID_CRAWL


@dataclass(frozen=True)
class Home:
    get: str
    put: str = ""
    """A statement, where ``get`` can't be assigned to."""
    module: str = ""
    helpers: str = ""
    """The code of a second module."""
    base: str = "scrapy.Spider"
    members: str = ""
    init: str = ""
    carrier: str = ""
    """The request's argument, if the state travels with it."""
    shared: bool = False
    effect: str = ""
    """Makes a library read the state."""
    times: tuple = ANY_TIME
    has_vars: bool = False
    numbers_only: bool = False
    read_only: bool = False


BOX = "class Box:\n    def __init__(self, value):\n        self.value_$n = value\n"
SLOTS = BOX.replace("class Box:\n", 'class Box:\n    __slots__ = ("value_$n",)\n\n')
CLOSURE = """
def make_cell(value):
    def load():
        return value

    def store(new):
        nonlocal value
        value = new

    return load, store

load, store = make_cell($first)
"""
DESCRIPTOR = """
class Stored:
    def __init__(self, value):
        self.value = value

    def __get__(self, instance, owner):
        return self if instance is None else self.value

    def __set__(self, instance, value):
        self.value = value
"""
PROPERTY = """
@property
def value_$n(self):
    return self._value_$n

@value_$n.setter
def value_$n(self, value):
    self._value_$n = value
"""
ENUM = """
class Shelf(enum.Enum):
    NEW = 1
    USED = 2

    def __init__(self, code):
        self.value_$n = $first
"""
CACHED = """
SOURCE = [$first]

@functools.lru_cache(maxsize=8)
def current():
    return SOURCE[0]

def replace(value):
    SOURCE[0] = value
"""
SETTING = """
@classmethod
def update_settings(cls, settings):
    super().update_settings(settings)
    settings.set("SHOP_$n", %s, "spider")
"""
VALUE = "value_$n = $first"
ENTRY = '{"value_$n": $first}'


def _carried(get, carrier, shared):
    times = ("start", "earlier callback") + (MID_CRAWL if shared else ())
    return Home(get, carrier=carrier, shared=shared, times=times)


HOMES = {
    "spider": Home("self.value_$n", init=f"self.{VALUE}", has_vars=True),
    "spider, with a class default": Home("self.value_$n", members=VALUE),
    "spider.state": Home(
        'self.state["value_$n"]',
        init='self.state = getattr(self, "state", {})\nself.state["value_$n"] = $first',
    ),
    "class": Home("Shop$n.value_$n", members=VALUE),
    "type(self)": Home("type(self).value_$n", members=VALUE),
    "class, read on self": Home("self.value_$n", "Shop$n.value_$n = $v", members=VALUE),
    "base class": Home(
        "Base.value_$n", module=f"class Base(scrapy.Spider):\n    {VALUE}", base="Base"
    ),
    "base class in another module": Home(
        "self.value_$n",
        "helpers_$n.Base.value_$n = $v",
        helpers=f"class Base(scrapy.Spider):\n    {VALUE}",
        base="helpers_$n.Base",
    ),
    "own module": Home("value_$n", module=VALUE),
    "another module": Home("helpers_$n.value_$n", helpers=VALUE, has_vars=True),
    "module found by name": Home('importlib.import_module("helpers_$n").value_$n', helpers=VALUE),
    "imported object": Home(
        "BOX.value_$n", module="from helpers_$n import BOX", helpers=f"{BOX}\nBOX = Box($first)"
    ),
    "helper object": Home(
        "self.box_$n.value_$n", module=BOX, init="self.box_$n = Box($first)", has_vars=True
    ),
    "helper class": Home("helpers_$n.Registry.value_$n", helpers=f"class Registry:\n    {VALUE}"),
    "slots": Home("self.box_$n.value_$n", module=SLOTS, init="self.box_$n = Box($first)"),
    "closure": Home("load()", "store($v)", module=CLOSURE),
    "default argument": Home(
        'kept()["value_$n"]', module=f"def kept(store={ENTRY}):\n    return store"
    ),
    "function attribute": Home(
        "tidy.value_$n", module=f"def tidy(text):\n    return text.strip()\n\ntidy.{VALUE}"
    ),
    "enum member": Home("Shelf.NEW.value_$n", module=ENUM),
    "cached object": Home(
        'kept()["value_$n"]', module=f"@functools.cache\ndef kept():\n    return {ENTRY}"
    ),
    "cache, cleared": Home("current()", "replace($v)", module=CACHED + "    current.cache_clear()"),
    "cache, stale": Home("current()", "replace($v)", module=CACHED),
    "cached_property": Home(
        "self.value_$n",
        members="@functools.cached_property\ndef value_$n(self):\n    return $first",
    ),
    "descriptor": Home("self.value_$n", module=DESCRIPTOR, members="value_$n = Stored($first)"),
    "property": Home("self.value_$n", members=PROPERTY, init=f"self._{VALUE}"),
    "meta": _carried('response.meta["value_$n"]', "meta=box", False),
    "meta, one value for siblings": _carried('response.meta["value_$n"]', "meta=box", True),
    "holder in meta": _carried('response.meta["box"]["value_$n"]', 'meta={"box": box}', False),
    "shared holder in meta": _carried(
        'response.meta["box"]["value_$n"]', 'meta={"box": box}', True
    ),
    "cb_kwargs": _carried('box["value_$n"]', 'cb_kwargs={"box": box}', False),
    "shared cb_kwargs": _carried('box["value_$n"]', 'cb_kwargs={"box": box}', True),
    "setting": Home(
        'self.settings.getint("SHOP_$n")',
        'self.settings.set("SHOP_$n", $v, "spider")',
        members=SETTING % "$first",
        times=("import", "from_crawler"),
        numbers_only=True,
        read_only=True,
    ),
    "inside a setting": Home(
        'self.settings["SHOP_$n"]["value_$n"]',
        members=SETTING % ENTRY,
        times=tuple(time for time in ANY_TIME if time != "__init__"),
    ),
    "environment": Home(
        'int(os.environ["SHOP_$n"])',
        'os.environ["SHOP_$n"] = str($v)',
        module='os.environ["SHOP_$n"] = str($first)',
        effect='got = got, os.path.expandvars("${SHOP_$n}")',
        numbers_only=True,
    ),
    "a library's registry": Home(
        'int(mimetypes.guess_type("a.shop$n")[0][2:])',
        'mimetypes.add_type("x/" + str($v), ".shop$n")',
        module='mimetypes.add_type("x/" + str($first), ".shop$n")',
        numbers_only=True,
    ),
    "a library's module": Home("textwrap.value_$n", module=f"textwrap.{VALUE}"),
    "a library's class": Home("string.Template.value_$n", module=f"string.Template.{VALUE}"),
    "log level": Home(
        "logger.level",
        "logger.setLevel($v)",
        module="logger = logging.getLogger(__name__)\nlogger.setLevel($first)",
        effect='logger.info("shop_$n is at page %d", page)',
        numbers_only=True,
    ),
}

# A process has one of each, so no two cases in a crawl may use the same.
SINGLE_HOMES = {
    "decimal context": Home(
        "decimal.getcontext().prec",
        "decimal.getcontext().prec = $v",
        module="decimal.getcontext().prec = $first",
        effect="got = got, str(decimal.Decimal(1) / 7)",
        numbers_only=True,
    ),
    "recursion limit": Home(
        "(sys.getrecursionlimit() - 2000)",
        "sys.setrecursionlimit(2000 + $v)",
        module="sys.setrecursionlimit(2000 + $first)",
        numbers_only=True,
    ),
}
