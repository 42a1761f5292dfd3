"""Keeps a callback on the reactor while most of its jobs have to run again there."""

from __future__ import annotations

from dataclasses import dataclass

from scrapy_offparse._reasons import Reason

_FIRST_PAUSE, _LONGEST_PAUSE = 64, 1 << 14
_ENOUGH_TO_JUDGE, _ENOUGH_TO_FORGIVE = 8, 16


@dataclass
class Backoff:
    """One failure costs its page, and those of the jobs already under way. It starts a trial."""

    reason: Reason | None = None
    pages_to_wait: int = 0
    sent: int = 0
    accepted: int = 0
    _trial_from: int | None = None
    _good: int = 0
    _bad: int = 0
    _pause: int = _FIRST_PAUSE

    def ticket(self) -> int:
        self.sent += 1
        return self.sent

    def note_success(self, ticket: int) -> None:
        self.accepted += 1
        if self._trial_from is not None and ticket > self._trial_from:
            self._good += 1
            if self._good + self._bad >= _ENOUGH_TO_FORGIVE:
                self._trial_from, self._pause = None, _FIRST_PAUSE

    def note_failure(self, ticket: int, reason: Reason, *, is_conflict: bool) -> bool:
        """Returns whether the callback now pauses."""
        if self._trial_from is None:
            self._begin_trial()
        elif ticket > self._trial_from:
            self._bad += 1
            is_hopeless = not is_conflict and not self._good and self._bad >= 2
            if is_hopeless or self._good < self._bad >= _ENOUGH_TO_JUDGE - self._good:
                self.pause(reason)
                return True
        return False

    def pause(self, reason: Reason) -> None:
        self.reason, self.pages_to_wait = reason, self._pause
        self._pause = min(4 * self._pause, _LONGEST_PAUSE)
        self._begin_trial()

    def _begin_trial(self) -> None:
        self._trial_from, self._good, self._bad = self.sent, 0, 0
