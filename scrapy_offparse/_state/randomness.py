"""Tells from the state of the ``random`` module whether someone has seeded it.

An unseeded generator is as good in one process as in another. A seeded one is shared state.
"""

from __future__ import annotations

import random
import sys
from typing import Any

_WORDS, _MASK = 624, 0xFFFFFFFF
_LONGEST_SEED = 300  # in words; the operating system's is 624
_MOST_REFILLS = 2000


class Unseeded:
    """Follows the generator from a state that came from the operating system."""

    def __init__(self) -> None:
        self._twin = random.Random()
        self._twin.setstate(random.getstate())
        self._holds = _is_from_the_system(random.getstate()[1])

    def still_holds(self) -> bool:
        """Whether the generator has only been drawn from. Any ``seed()`` ends that for good."""
        words = random.getstate()[1][:_WORDS]
        for _ in range(_MOST_REFILLS * self._holds):
            if self._twin.getstate()[1][:_WORDS] == words:
                return True
            self._twin.getrandbits(32 * _WORDS)
        self._holds = False
        return False


def _is_from_the_system(state: tuple[int, ...]) -> bool:
    """Undo the Mersenne Twister's seeding. A seed is repeated to fill the state, so it shows."""
    if state[0] != 1 << 31 or state[_WORDS] != _WORDS:
        return False  # drawn from already, so there is no telling

    def mixed(word: int, factor: int) -> int:
        return (word ^ word >> 30) * factor & _MASK

    start = [19650218]
    for index in range(1, _WORDS):
        start.append(mixed(start[-1], 1812433253) + index & _MASK)
    first = {i: (state[i] + i & _MASK) ^ mixed(state[i - 1], 1566083941) for i in range(3, _WORDS)}
    seed = [first[i] - (start[i] ^ mixed(first[i - 1], 1664525)) & _MASK for i in range(4, _WORDS)]
    return not any(seed[n:] == seed[:-n] for n in range(1, _LONGEST_SEED))


def numpy_state() -> Any:
    """Equal until numpy's shared generator is drawn from or seeded. None if it isn't loaded."""
    module = sys.modules.get("numpy.random")
    if module is None or not hasattr(module, "get_state"):
        return None
    state = module.get_state(legacy=False)
    inner = state.pop("state")
    return state, [getattr(value, "tobytes", value.__repr__)() for value in inner.values()]
