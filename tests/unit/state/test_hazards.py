import pytest

from scrapy_offparse import on_reactor
from scrapy_offparse._state.hazards import in_function, may_make_documents

HEAD = """import io, os, signal, sys; from lxml import etree
from os import umask as mask; from lxml.html import parse as load
def f(self, x):
    """


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("breakpoint()", "opens a debugger"),
        ("eval(x)", "calls eval()"),
        ("return [globals()[name] for name in x]", "calls globals()"),
        ("x.__subclasses__()", "finds code by name"),
        ("sys.modules[x]", "finds code by name"),
        ("sys.stdin.read()", "own streams"),
        ("os.write(1, x)", "file descriptors"),
        ("mask(0)", "file descriptors"),
        ("signal.alarm(1)", "handles signals"),
        ("etree.parse(x)", "read a file through lxml"),
        ("load(x)", "read a file through lxml"),
        ("self.offload(x)", "self.offload()"),
        ("hash(x)", "differs between processes"),
        ("import psycopg2", "uses psycopg2"),
    ],
)
def test_a_hazard_is_named_with_its_line(user_module, monkeypatch, statement, reason):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    found = in_function(user_module(HEAD + statement).f)
    assert reason in found
    assert found.endswith(".py:3)" if "import" in statement else ".py:4)")


@pytest.mark.parametrize(
    "statement",
    [
        *("x.write('a')", "x.modules", "x.offload()", "x.eval()", "os.path.join(x)", "import json"),
        *("etree.parse(io.BytesIO(x))", "self.parse(etree)", "etree.XML(x)\n    x.parse()"),
    ],
)
def test_a_namesake_is_no_hazard(user_module, statement):
    assert in_function(user_module(HEAD + statement).f) is None


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        *((line, True) for line in ("etree", "load", "x.getroottree()", "import lxml.objectify")),
        *((line, False) for line in ("x.root", "import parsel", "os.path", "import missing")),
    ],
)
def test_any_use_of_lxml_may_give_a_document(user_module, statement, expected):
    assert may_make_documents(user_module(HEAD + statement).f) is expected


def test_a_builtin_that_the_module_replaces_is_no_hazard(user_module):
    assert in_function(user_module(f"input = str\n{HEAD}input(x)").f) is None


def test_hash_is_safe_with_a_fixed_seed(user_module, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    assert in_function(user_module(HEAD + "hash(x)").f) is None


def test_a_marked_helper_keeps_its_caller_on_the_reactor(user_module):
    assert "marked @on_reactor" in in_function(on_reactor(user_module(HEAD + "pass").f))
