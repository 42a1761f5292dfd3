"""A global of the project's is either seen to change, or known to be unreadable."""

import sys

import pytest

from scrapy_offparse._compat import memory
from scrapy_offparse._guards.code.project_image import ProjectImage
from scrapy_offparse._guards.state.places import of_module

HEAD = """
import asyncio, collections, contextlib, csv, functools, io, logging, random, sqlite3, sys, types
import typing, weakref, zlib
from dataclasses import field, make_dataclass
import pydantic, scrapy
from lxml import etree

class Rng(random.Random): pass
class Model(pydantic.BaseModel):
    _note: list = []
def holding(value): return lambda: value
KEPT = [1]
"""
CHANGES = [
    ("1", "X = True"),
    ("[[1]]", "X[0].append(2)"),
    ("[[1]]", "X = [[1]]"),
    ("[[1], [1]]", "X[1] = X[0]"),
    ("{'a': 1, 'b': 2}", "X['a'] = X.pop('a')"),
    ("collections.OrderedDict(a=1, b=2)", "X.move_to_end('a')"),
    ("object()", "X = object()"),
    ("str.upper", "X = str.lower"),
    ("logging.getLogger('a')", "X = logging.getLogger('b')"),
    ("logging.LoggerAdapter(logging.root, {})", "X.extra['a'] = 1"),
    ("types.SimpleNamespace()", "X.a = 1"),
    ("types.SimpleNamespace(cache={})", "X.cache[1] = 1"),
    ("collections.defaultdict(holding(KEPT))", "KEPT.append(2)"),
    ("type('Rates', (), {'__rate__': 1})", "X.__rate__ = 2"),
    ("pydantic.create_model('Outer', inner=(Model, None))", "Model.seen = 1"),
    ("typing.Annotated[int, pydantic.AfterValidator(holding(KEPT))]", "KEPT.append(2)"),
    ("list[Rng]", "Rng.seen = 1"),
    ("make_dataclass('Row', [('a', int, field(metadata={'map': KEPT}))])", "KEPT.append(2)"),
    ("functools.cache(lambda n: n)", "X.calls = 1"),
    ("asyncio.Queue()", "X.put_nowait(1)"),
    ("scrapy.settings.Settings()", "X.set('BOT_NAME', 'a')"),
    ("Rng(1)", "X.random()"),
    ("Rng(1)", "X.note = 1"),
    ("io.StringIO()", "X.write('a')"),
    ("Model()", "X._note.append(1)"),
    ("holding(KEPT)", "KEPT.append(2)"),
    ("contextlib.contextmanager(holding(KEPT))", "KEPT.append(2)"),
    ("functools.partial(len, KEPT)", "KEPT.append(2)"),
    ("KEPT.pop", "KEPT.append(2)"),
    ("pydantic.create_model('M', a=(int, pydantic.Field(default_factory=KEPT.pop)))", "X()"),
    ("functools.cache(lambda n: n)", "X(1)"),
    ("functools.lru_cache(2)(lambda n: [n]); X(1); X(2)", "X(1)"),
    ("etree.XPath('a:b', namespaces={'a': 'c'})", "X = etree.XPath('a:b', namespaces={'a': 'd'})"),
]
UNREADABLE = [
    *("sys.__stdout__", "csv.writer(io.StringIO())", "zlib.compressobj()", "weakref.ref(Rng)"),
    *("(n for n in 'a')", "sqlite3.connect(':memory:')", "scrapy.Spider('a')", "globals()"),
]


def image_of(module, forks=True):
    blank = ProjectImage({}, vars, forks=forks, is_marked=False)
    return blank.of([(of_module(module.__name__), "X")])


@pytest.mark.parametrize("has_views", [True, False])
@pytest.mark.parametrize(("value", "change"), CHANGES)
def test_a_change_shows(user_module, monkeypatch, has_views, value, change):
    if not has_views:
        monkeypatch.setattr(memory, "_SPANS", {})
    module = user_module(f"{HEAD}X = {value}")
    image = image_of(module, forks=sys.platform == "linux")
    assert not image.handle and not image.change()
    exec(change, vars(module))
    assert image.change()


@pytest.mark.parametrize("value", UNREADABLE)
def test_what_cannot_be_read_is_named(user_module, value):
    assert image_of(user_module(f"{HEAD}X = [{value}]")).handle


def test_a_change_that_is_undone_is_none(user_module):
    module = user_module(HEAD + "X = {'a': 1}")
    image = image_of(module)
    exec("X['a'] = 2; X['a'] = 1; KEPT = None", vars(module))
    assert not image.change()
