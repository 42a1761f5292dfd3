"""Notice that a spider reads standard input, which no crawl of a trial has."""

from __future__ import annotations

import io
import sys
from typing import Any

NO_STDIN = (
    "The spider reads standard input, which is empty in a trial because the spider runs several "
    "times. Give it that input with -a, or in a file."
)


class EmptyStdin(io.RawIOBase):
    was_read = False

    def install(self) -> None:
        sys.stdin = io.TextIOWrapper(io.BufferedReader(self), encoding="utf-8")
        sys.addaudithook(self._on_audit_event)

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, buffer: Any) -> int:
        self.was_read = True
        return 0

    def _on_audit_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and str(args[0]) in ("0", "/dev/stdin"):
            self.was_read = True
