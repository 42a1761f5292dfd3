"""Keeps the pipelines and exporters that a replay runs from acting outside the process.

Python announces such effects as audit events, whatever path leads to them. The first one ends the
process before it takes place, so no ``except``, ``finally`` or finaliser can try again.
"""

from __future__ import annotations

import os
import pickle
import sys
import threading
import traceback
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NoReturn

from scrapy import Spider
from scrapy.utils.misc import load_object

from scrapy_offparse._guards.code import origins
from scrapy_offparse._reasons import site_of
from scrapy_offparse._trial.unseen import Reading
from scrapy_offparse._workers.inside.outside import HARMLESS_EVENTS, WORDS, only_reads


class StoreGuard:
    def __init__(self, stopped: Path) -> None:
        self._stopped = stopped
        self._parts: dict[str, list[Any]] = {}
        self._stages: dict[CodeType, str] = {}
        self._loading: str | None = None
        self._is_listening = False
        self._others_effects = 0
        self._read_at: object = None

    def objection_to(self, stage: str, paths: list[Any], spider: Spider | None) -> str | None:
        """Why a stage can't run. If there is no reason, it is guarded from now on."""
        self._listen()
        self._loading = stage
        try:
            parts = list(map(load_object, paths))
            reading = Reading(parts, spider)
        except Exception as error:  # importing runs the module's own code
            return f"can't be loaded: {type(error).__name__}: {error}"
        finally:
            self._loading = None
        if not reading.objection:
            self._parts[stage] = parts
            self._note(stage, reading)
        return reading.objection

    def look_again(self, spider: Spider, pipelines: list[Any]) -> None:
        """A pipeline could write through what other code has opened since the last look."""
        state = self._others_effects, list(map(type, vars(spider).values()))
        if state == self._read_at:
            return
        self._read_at = state
        for stage, parts in self._parts.items():
            self._loading = stage
            reading = Reading([*parts, *(p for p in pipelines if type(p) in parts)], spider)
            self._loading = None
            if reading.objection:
                self._stop([stage], reading.objection)
            self._note(stage, reading)

    def blame(self, error: BaseException) -> None:
        """Leave out the stage, if any, that has kept the crawl from starting."""
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if stage := self._stages.get(frame.f_code):
                self._stop([stage], f"fails to start: {type(error).__name__}: {error}")

    def _note(self, stage: str, reading: Reading) -> None:
        for function in reading.functions:
            for code in origins.code_objects(function.__code__):
                self._stages.setdefault(code, stage)

    def _listen(self) -> None:
        if self._is_listening:
            return
        self._is_listening = True
        harmless: set[str] = set()

        def hook(event: str, args: tuple[Any, ...]) -> None:
            if event in harmless:
                return
            if event.startswith(HARMLESS_EVENTS):
                harmless.add(event)
            elif event != "open" or not (args[0] == str(self._stopped) or only_reads(*args)):
                self._judge(WORDS.get(event) or f"calls {event}", sys._getframe(1))

        sys.addaudithook(hook)

    def _judge(self, action: str, innermost: FrameType) -> None:
        if innermost.f_code.co_filename.startswith("<frozen importlib"):
            return  # a bytecode file
        frames = [frame for frame, _ in traceback.walk_stack(innermost)]
        modules = [frame.f_globals.get("__name__", "") for frame in frames]
        owners, site = [], ""
        for frame, module in zip(frames, modules, strict=True):
            if frame.f_code.co_name == "<module>" and not origins.is_user_module(module):
                return  # libraries are made to be imported
            if stage := self._stages.get(frame.f_code):
                owners.append(self._owner_of(frame) or stage)
                site = site or f" ({site_of(frame.f_code, frame.f_lineno)})"
        if owners:
            self._stop(owners[-1:], action + site)
        if self._loading:
            self._stop([self._loading], f"{action} when it is imported")
        if any(map(origins.is_user_module, set(modules) - {"__main__"})):
            self._others_effects += 1
        elif self._parts and _is_a_stray_thread(modules):
            self._stop(list(self._parts), f"may have started a thread that {action}")

    def _owner_of(self, frame: FrameType) -> str | None:
        """Several stages may have inherited one method."""
        owner = frame.f_locals.get("self", frame.f_locals.get("cls"))
        cls = owner if isinstance(owner, type) else type(owner)
        return next((stage for stage, parts in self._parts.items() if cls in parts), None)

    def _stop(self, stages: list[str], reason: str) -> NoReturn:
        try:
            with open(str(self._stopped), "wb") as file:
                pickle.dump(dict.fromkeys(stages, reason), file)
        finally:
            os._exit(1)


def _is_a_stray_thread(modules: list[str]) -> bool:
    is_ours = any(module.startswith("scrapy_offparse.") for module in modules)
    return not is_ours and threading.current_thread() is not threading.main_thread()
