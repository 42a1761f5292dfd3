import pytest

from scrapy_offparse._guards.code.caches import results_to_send

SOURCE = """
import functools, re, time
RATE, TABLE, LEVEL = 2, {{"a": 1}}, 1

def rebind():
    global LEVEL
    LEVEL += 1

def pure(x): return pure(x[1:]) if x else RATE
def impure(x): return time.time()

@functools.lru_cache({size})
def f(x): return {result}
"""


@pytest.mark.parametrize("result", ["x * RATE", "re.sub('a', 'b', x)", "pure(x)", "(x, 1)"])
def test_a_worker_works_a_pure_function_out_for_itself(user_module, result):
    cached = user_module(SOURCE.format(size=None, result=result)).f
    cached("a")
    assert results_to_send(cached) is None


@pytest.mark.parametrize("size", [None, 8])
@pytest.mark.parametrize("result", ["time.time()", "impure(x)", "TABLE[x]", "LEVEL", "[x]"])
def test_any_other_cache_is_sent(user_module, result, size):
    cached = user_module(SOURCE.format(size=size, result=result)).f
    value = cached("a")
    assert results_to_send(cached) == {"a": value}
    assert results_to_send(cached)["a"] is value


def test_a_constant_that_another_module_assigns_is_not_trusted(user_module):
    module = user_module(SOURCE.format(size=None, result="RATE"))
    name = module.__name__
    user_module(f"import {name}\ndef change(): {name}.RATE = 3")
    assert results_to_send(module.f) == {}
