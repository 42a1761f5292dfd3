"""Gives a job the state of the crawling process, and notices if the job changes it."""

from __future__ import annotations

import random
import sys
import threading
from typing import Any, NoReturn

from lxml import etree
from twisted.internet.main import installReactor

from scrapy_offparse._compat import runtime
from scrapy_offparse._guards.code.kinds import Fixture
from scrapy_offparse._guards.state import process
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause
from scrapy_offparse._workers.wire.messages import Setup

# Marked work is free to change these, as libraries do.
_OPEN_TO_MARKED_WORK = (
    *(process.ENVIRONMENT, process.TIME_ZONE, process.XPATH_FUNCTIONS, "sys.path", "sys.argv"),
    *("the socket timeout", "the limit on digits"),
)


class _NoLoop(Fixture):
    """Takes the place of the reactor and the asyncio loop, on which a call would be lost."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        refuse(Cause.WAITS)


class JobProcessState:
    def __init__(self, setup: Setup) -> None:
        self._is_marked, self._is_sealed = setup.is_marked, setup.is_forked and not setup.is_marked
        self._loop = _NoLoop() if setup.has_loop and not setup.is_marked else None
        self._set: dict[str, Any] = {}
        self._xpath_functions: Any = None
        self._clean_thread: threading.Thread | None = None
        self._random = random.getstate()
        self._numpy: Any = None
        runtime.xpath_registries()
        installReactor(_NoLoop())

    def start(self, sent: dict[str, Any]) -> None:
        runtime.set_running_loop(self._loop)
        if sent[process.XPATH_FUNCTIONS] is not self._xpath_functions:
            self._xpath_functions = sent[process.XPATH_FUNCTIONS]
            _register(self._xpath_functions)
        # The last job has left all as it was set, unless this is a new thread.
        is_set, self._clean_thread = self._clean_thread is threading.current_thread(), None
        for name, (read, write) in () if is_set and sent == self._set else process.ACCESS.items():
            if write and read() != sent[name]:
                if self._is_sealed and name in process.SET_THROUGH_FILES:
                    refuse(Cause.STALE, f"depends on {name}, which has changed")
                write(sent[name])
                if read() != sent[name] and not self._is_marked:
                    refuse(Cause.WOULD_DIFFER, f"depends on {name}, which a worker can't take on")
        self._set = sent
        self._random, self._numpy = random.getstate(), _numpy_state()

    def changed(self, *, on_purpose: bool) -> str | None:
        """``on_purpose`` says that the user's own code has set a variable of the environment."""
        self._clean_thread = threading.current_thread()
        for name, (read, write) in process.ACCESS.items():
            if (write or name == process.XPATH_FUNCTIONS) and read() != self._set[name]:
                self._xpath_functions = self._clean_thread = None
                is_lost = on_purpose and name == process.ENVIRONMENT
                if is_lost or not (self._is_marked and name in _OPEN_TO_MARKED_WORK):
                    return name
        return None

    def check_generators(self) -> None:
        """A shared generator may have been seeded, and is then state that no copy can follow."""
        if _numpy_state() != self._numpy:
            reason = "draws from numpy's shared generator, or is the first to load it"
            refuse(Cause.FIRST_USE if self._numpy is None else Cause.WOULD_DIFFER, reason)
        if random.getstate() != self._random:
            refuse(Cause.WOULD_DIFFER, "uses the random module's shared generator", about="random")

    def distrust(self) -> None:
        """The user's modules may set anything as they are imported."""
        self._clean_thread = None


def _register(namespaces: list[tuple[str | None, str | None, dict[str, Any]]]) -> None:
    wanted = {uri: functions for uri, _, functions in namespaces}
    for uri, _, functions in process.ACCESS[process.XPATH_FUNCTIONS][0]():
        for name in functions.keys() - wanted.get(uri, {}).keys():
            del etree.FunctionNamespace(uri)[name]
    for uri, prefix, functions in namespaces:
        registry: Any = etree.FunctionNamespace(uri)
        registry.update(functions)
        registry.prefix = prefix or None


def _numpy_state() -> Any:
    """Equal until numpy's shared generator is drawn from or seeded. None if it isn't loaded."""
    module = sys.modules.get("numpy.random")
    if module is None or not hasattr(module, "get_state"):
        return None
    state = module.get_state(legacy=False)
    inner = state.pop("state")
    return state, [getattr(value, "tobytes", value.__repr__)() for value in inner.values()]
