import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType

import pytest

from scrapy_offparse._guards.code import compiled
from scrapy_offparse._reasons import Cause


@pytest.fixture
def install(monkeypatch):
    def module(name, suffix=".py", **members):
        made = ModuleType(name)
        vars(made).update(members, __file__=f"{sysconfig.get_path('purelib')}/{name}{suffix}")
        monkeypatch.setitem(sys.modules, name, made)
        return made

    # These are keyed by the number of modules, which repeats when tests take theirs out again.
    compiled._packages.cache_clear()
    compiled._unknown_behind.cache_clear()
    compiled._behind.cache_clear()
    compiled._compiled_objects.cache_clear()
    return module


@pytest.mark.parametrize("name", ["json", "os.path", "lxml.etree", "numpy", "abc123__mypyc"])
def test_known_code_is_trusted(name):
    assert compiled.objection_to(name) is None


@pytest.mark.parametrize("name", ["psycopg2.extras", "sqlalchemy", "dbm", "shelve"])
def test_a_driver_is_refused_before_it_is_imported(name):
    reason = compiled.objection_to(name)
    assert reason.cause is Cause.EFFECT
    assert f"uses {name.partition('.')[0]}," in reason.detail


def test_an_unknown_library_is_trusted_until_it_loads_compiled_code(install):
    install("unknown_a", helper=sys.modules["lxml.etree"])
    assert compiled.objection_to_package("unknown_a") is None
    install("unknown_a._speedups", EXTENSION_SUFFIXES[0])
    assert "uses unknown_a," in compiled.objection_to_package("unknown_a").detail


def test_compiled_code_is_found_behind_other_libraries(install):
    install("unknown_native", EXTENSION_SUFFIXES[0])
    middle = install("unknown_middle", Handle=type("Handle", (), {"__module__": "unknown_native"}))
    middle.front = install("unknown_front", middle=middle)
    assert "uses unknown_native," in compiled.objection_to_package("unknown_front").detail
    assert compiled.objection_to("unknown_front") is None
