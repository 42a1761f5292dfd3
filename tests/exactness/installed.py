"""Small libraries, and a way to install them where a crawl takes them for anyone else's."""

import os

SOURCES = {
    "levies": """
RATES = {"vat": 19}

def levy():
    return RATES["vat"]
""",
    "duties": """
RATE = 1

def duty():
    return RATE

class Duty:
    def amount(self):
        return RATE
""",
    "plugins": "HOOKS = []\n\ndef run(path):\n    return [hook(path) for hook in HOOKS]\n",
    "tolls": "RATE = 1\n",
    "tickets": "import itertools\n\ndraw = itertools.count().__next__\n",
    "fees": "RATE = 1\n\ndef fee():\n    return RATE\n",
    "tills": """
import contextvars, functools, itertools, re, threading
from duties import Duty, duty
from levies import levy

RATE = LATER = 1
TABLE, FLAGS, SEEN, HOOKS = {"a": 1}, {"a": True}, [], []
PATTERN = re.compile("x" * 300 + "|a")
CURRENCY = contextvars.ContextVar("currency", default="EUR")
LOCAL = threading.local()
NUMBERS = itertools.count()

class Till:
    rate = 1

    def __init__(self):
        self.name = "first"

class Drawer:
    __slots__ = ("coins",)

TILL, DRAWER = Till(), Drawer()

def rate():
    return RATE

def rounded(value, digits=1, *, sign=1):
    return sign * round(value, digits)

def greeting():
    return "hello"

def with_duty(is_due):
    return is_due and (duty(), Duty().amount())

def with_levy():
    return levy()

def with_toll(is_due):
    if is_due:
        import tolls
        return tolls.RATE

@functools.cache
def options():
    return {"mode": "plain"}

@functools.cache
def squared(number):
    return number * number

@functools.singledispatch
def describe(value):
    return "a thing"
""",
    "labels": """
import functools, logging, warnings

class Label:
    def __init__(self, name):
        logging.getLogger("labels").warning("Made %s", name)

@functools.lru_cache(maxsize=64)
def read(name, say):
    say(f"Unknown {name}")

make, warn = functools.lru_cache(maxsize=64)(Label), functools.partial(warnings.warn, stacklevel=1)

def log(text):
    logging.getLogger("labels").warning(text)

def silent(text):
    pass
""",
    "ledgers": """
import itertools

ENTRIES, LAST, NUMBERS, TOTALS = [], None, itertools.count(), {}

def total(name):
    return TOTALS.get(name)

def note():
    pass
""",
    "exports": """
import natives
import plugins
from natives import append_to

plugins.HOOKS.append(append_to)

def width(text):
    return len(text)

def by_module(path):
    natives.append_to(path)

def by_name(path):
    append_to(path)

def by_import(path):
    from natives import append_to as late
    late(path)

class Exporter:
    def export(self, path):
        by_name(path)
""",
    # It passes for compiled code.
    "natives": """
from importlib.machinery import EXTENSION_SUFFIXES
__file__ = __file__.removesuffix(".py") + EXTENSION_SUFFIXES[0]

def append_to(path):
    return path
""",
}


def install(folder, sources):
    """Returns the environment for a crawl."""
    (record := folder / "shop_libraries-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: shop-libraries\nVersion: 1.0\n")
    (record / "RECORD").write_text("".join(f"{name}.py,,\n" for name in sources))
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", ".")])
    return {"PYTHONPATH": path, "PYTHONHASHSEED": "random"}
