"""The openings that one audience may read, in an order that finds a prompt's matches by search."""

from array import array
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Generic, TypeVar

import numpy as np

from kvfence_cache.keeper import Payer, Pins

Keys = TypeVar("Keys")
TOKEN_BYTES = 4

_by_text = attrgetter("text")
_by_text_and_serial = attrgetter("text", "serial")


def text_of(tokens: Sequence[int]) -> bytes:
    """Tokens in a form that is compared and sorted at the speed of memory."""
    return np.array(tokens, dtype=np.int32).tobytes()


@dataclass(eq=False, slots=True)
class Opening(Generic[Keys]):
    """One way in which a template begins a request on a public prompt or a prefix."""

    serial: int
    partition: str
    group: str | None
    name: str
    payer: Payer
    text: bytes
    """The tokens that a request must begin with to hit all that is pinned."""
    keys: Keys
    """What the engine finds its blocks by. The first may be borrowed from another partition."""
    blocks: "array[int]"
    pinned_tokens: int
    lapses_at_s: float


@dataclass(frozen=True, slots=True)
class Match(Generic[Keys]):
    equal_tokens: int
    opening: Opening[Keys]
    readable_blocks: set[int]
    """All that the opening's partition pins."""


class Partition(Generic[Keys]):
    def __init__(self, name: str) -> None:
        self.pins = Pins(name)
        self.openings: list[Opening[Keys]] = []
        """Sorted by text, so those that share most with a prompt lie on either side of it."""
        self.longest_tokens = 0
        """Of any opening that it has had."""
        self._opening_counts: Counter[int] = Counter()

    def add(self, opening: Opening[Keys]) -> None:
        insort(self.openings, opening, key=_by_text_and_serial)
        self._opening_counts.update(opening.blocks)
        self.longest_tokens = max(self.longest_tokens, len(opening.text) // TOKEN_BYTES)

    def remove(self, opening: Opening[Keys]) -> list[int]:
        """Returns the blocks that no other opening here has."""
        place = _by_text_and_serial(opening)
        del self.openings[bisect_left(self.openings, place, key=_by_text_and_serial)]
        counts = self._opening_counts
        counts.subtract(opening.blocks)
        unused = [block for block in opening.blocks if counts[block] == 0]
        for block in unused:
            del counts[block]
        return unused

    def matches(self, text: bytes) -> Iterator[Match[Keys]]:
        """The openings that share most with a prompt, and the longest that it has whole.

        Window and Mamba layers may be unable to resume inside an opening, but can at its end.
        """
        place = bisect_right(self.openings, text, key=_by_text)
        if place < len(self.openings):
            yield self._match(self.openings[place], text)
        is_nearest = True
        while place > 0:
            opening = self.openings[place - 1]
            match = self._match(opening, text)
            common = text[: match.equal_tokens * TOKEN_BYTES]
            is_whole = len(common) == len(opening.text)
            if is_nearest or is_whole:
                yield match
            if is_whole:
                return
            is_nearest = False
            place = bisect_right(self.openings, common, hi=place - 1, key=_by_text)

    def _match(self, opening: Opening[Keys], text: bytes) -> Match[Keys]:
        return Match(_common_tokens(text, opening.text), opening, self.pins.blocks)


def _common_tokens(left: bytes, right: bytes) -> int:
    count = min(len(left), len(right)) // TOKEN_BYTES
    differs = np.frombuffer(left, np.int32, count) != np.frombuffer(right, np.int32, count)
    return int(differs.argmax()) if differs.any() else count
