from types import FunctionType

import pytest

from scrapy_offparse import on_reactor
from scrapy_offparse._guards.code.hazards import in_function, without_a_seal
from scrapy_offparse._reasons import Cause

HEAD = """import io, os, signal, sys; from lxml import etree
from os import umask as mask; from lxml.html import parse as load
def f(self, x):
    """


@pytest.mark.parametrize(
    ("statement", "cause", "detail"),
    [
        ("breakpoint()", Cause.NEEDS_CRAWLER, "opens a debugger"),
        ("exec(x)", Cause.WOULD_DIFFER, "calls exec()"),
        ("return [globals()[name] for name in x]", Cause.WOULD_DIFFER, "calls globals()"),
        ("x.__subclasses__()", Cause.WOULD_DIFFER, "finds code by name"),
        ("sys.modules[x]", Cause.WOULD_DIFFER, "finds code by name"),
        ("x.root.handlers[0].addFilter(x)", Cause.WOULD_DIFFER, "logging set-up"),
        ("sys.stdin.read()", Cause.NEEDS_CRAWLER, "own streams"),
        ("signal.alarm(1)", Cause.NEEDS_CRAWLER, "handles signals"),
        ("self.offload(x)", Cause.WAITS, "self.offload()"),
        ("import psycopg2", Cause.EFFECT, "uses psycopg2"),
    ],
)
def test_a_hazard_is_named_with_its_line(user_module, statement, cause, detail):
    found = in_function(user_module(HEAD + statement).f)
    assert found.cause is cause
    assert detail in found.detail
    assert found.site.endswith(".py:3" if "import" in statement else ".py:4")


@pytest.mark.parametrize(
    "statement",
    [
        *("x.write('a')", "x.modules", "x.offload()", "x.eval()", "os.path.join(x)", "import json"),
        "self.handlers[x]()",
        *("etree.parse(io.BytesIO(x))", "self.parse(etree)", "etree.XML(x)\n    x.parse()"),
    ],
)
def test_a_namesake_is_no_hazard(user_module, statement):
    assert in_function(user_module(HEAD + statement).f) is None


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        *((line, True) for line in ("etree.parse(x)", "load(x)", "x.write('a')", "etree.xmlfile")),
        *((line, True) for line in ("etree.XMLSchema(file=x)", "etree.DTD(x)")),
        *((line, False) for line in ("etree.parse(io.BytesIO(x))", "self.parse(etree)", "x.root")),
    ],
)
def test_without_a_seal_lxmls_own_use_of_files_is_a_hazard(user_module, statement, expected):
    assert bool(without_a_seal(user_module(HEAD + statement).f)) is expected


def test_a_builtin_that_the_module_replaces_is_no_hazard(user_module):
    assert in_function(user_module(f"input = str\n{HEAD}input(x)").f) is None


@pytest.mark.parametrize("name", ["id", "hash", "eval"])
def test_a_builtin_is_a_hazard_only_where_a_worker_has_no_module_to_guard_it_in(user_module, name):
    function = user_module(f"{HEAD}{name}(x)").f
    assert in_function(function) is None
    found = in_function(FunctionType(function.__code__, {}))
    assert (found.cause, found.detail) == (Cause.WOULD_DIFFER, f"calls {name}()")


def test_a_marked_helper_keeps_its_caller_on_the_reactor(user_module):
    assert in_function(on_reactor(user_module(HEAD + "pass").f)).cause is Cause.CALLS_MARKED
