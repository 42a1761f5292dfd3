"""How work says that it can't be done in a worker process."""

from __future__ import annotations

from typing import Any, NoReturn


class NeedsReactor(BaseException):
    """Its text completes a sentence that starts with the callback's name.

    Not an Exception, so that it passes through the callback's own handlers.
    """


refusals: list[str] = []
"""Those of the current job, in a worker. A bare ``except:`` must not hide one."""


def refuse(reason: str) -> NoReturn:
    refusals.append(reason)
    raise NeedsReactor(reason)


class LeftBehind:
    """Takes the place of a value that can't travel but is seldom used. Any use refuses."""

    def __init__(self, label: str) -> None:
        object.__setattr__(self, "label", label)

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return LeftBehind
        refuse(f"uses {object.__getattribute__(self, 'label')}")

    def __repr__(self) -> str:
        return str(self.text)
