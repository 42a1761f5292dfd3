"""A worker's copy of a ``functools.cache`` function."""

from __future__ import annotations

import functools
from types import MethodType
from typing import Any, NoReturn, Protocol

from scrapy_offparse._guards.code.kinds import Wrapper, is_constant
from scrapy_offparse._guards.stopping import refuse
from scrapy_offparse._reasons import Cause
from scrapy_offparse._recording import Recording
from scrapy_offparse._workers.inside.transaction import Transaction

_lasting: dict[tuple[str, str], Any] = {}


class _JobState(Protocol):
    is_marked: bool
    recording: Recording
    transaction: Transaction


class CachedCopy(Wrapper):
    """Answers from the crawling process's cache. Only a pure function has a cache of its own."""

    def __init__(self, parameters: dict[str, Any], job: _JobState) -> None:
        self._parameters = parameters
        self._job = job

    def __setstate__(self, state: tuple[Any, dict[Any, Any] | None]) -> None:
        self.__wrapped__, self._results = state
        functools.update_wrapper(self, self.__wrapped__, updated=())
        self._own = functools.lru_cache(**self._parameters)(self._compute)

    def contents(self) -> list[object]:
        return [self.__wrapped__, *(self._results or {}).values()]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        key = args[0] if len(args) == 1 and type(args[0]) in (str, int) else args
        is_comparable = not kwargs and not self._parameters["typed"]
        if self._results and is_comparable and key in self._results:
            if self._parameters["maxsize"] is not None and not self._job.is_marked:
                self._job.transaction.cache_hits.append((self, args))
            return self._results[key]
        is_pure = self._results is None and all(map(is_constant, (*args, *kwargs.values())))
        if not is_pure and not self._job.is_marked:
            self._stop()
        return self._cache()(*args, **kwargs)

    def _cache(self) -> Any:
        """Marked work may cache a connection or a model, which must outlast this copy."""
        name = self.__wrapped__.__module__, self.__wrapped__.__qualname__
        is_lasting = self._job.is_marked and "<" not in name[1]
        return _lasting.setdefault(name, self._own) if is_lasting else self._own

    def _compute(self, /, *args: Any, **kwargs: Any) -> Any:
        effects = self._effects()
        result = self.__wrapped__(*args, **kwargs)
        if not self._job.is_marked and (not is_constant(result) or effects != self._effects()):
            self._stop()
        return result

    def _effects(self) -> int:
        return sum(map(len, self._job.recording.effects.values()))

    def _stop(self) -> NoReturn:
        refuse(Cause.FIRST_USE, f"adds to the cache of {self.__wrapped__.__name__}")

    def cache_parameters(self) -> dict[str, Any]:
        return dict(self._parameters)

    def __getattr__(self, name: str) -> Any:
        if name not in ("cache_info", "cache_clear"):
            raise AttributeError(name)
        if not self._job.is_marked:
            refuse(Cause.NEEDS_CRAWLER, f"calls {self.__wrapped__.__name__}.{name}()")
        return getattr(self._cache(), name)
