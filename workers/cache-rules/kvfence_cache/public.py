"""The public partition: registered token sequences, and the keys that requests borrow from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from kvfence_cache.keeper import Keeper

MAX_OPENINGS_IN_PARTITION = 256
"""A request is compared with each. One prompt has a few, for its tools and reasoning efforts."""

Tokens = NDArray[np.int32]
Keys = TypeVar("Keys")


@dataclass(eq=False)
class Opening(Generic[Keys]):
    """One way in which a template begins a request on a public prompt."""

    name: str
    tokens: Tokens
    keys: Keys
    """What the engine finds its blocks by."""
    pinned_tokens: int
    lapses_at_s: float


class PublicPartitions(Generic[Keys]):
    """Openings are never evicted, so a hit on one says nothing about who else has used it."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._partitions: dict[str, dict[str, Opening[Keys]]] = {}

    def __iter__(self) -> Iterator[Opening[Keys]]:
        for openings in self._partitions.values():
            yield from openings.values()

    def register(self, partition: str, opening: Opening[Keys], blocks: set[int]) -> None:
        """Pins its blocks, in place of any earlier registration of that name."""
        openings = self._partitions.setdefault(partition, {})
        earlier = openings.pop(opening.name, opening)
        # Another gateway may have asked for longer.
        opening.lapses_at_s = max(opening.lapses_at_s, earlier.lapses_at_s)
        openings[opening.name] = opening
        self._keeper.pin(partition + opening.name, blocks)
        if len(openings) > MAX_OPENINGS_IN_PARTITION:
            self._remove(partition, next(iter(openings)))

    def matches(self, partition: str, prompt: Sequence[int]) -> list[tuple[int, Opening[Keys]]]:
        """Each opening of the partition, and how many of its tokens the prompt begins with."""
        openings = self._partitions.get(partition, {}).values()
        longest = max((len(opening.tokens) for opening in openings), default=0)
        tokens = np.array(prompt[:longest], dtype=np.int32)
        return [(_common_length(tokens, opening.tokens), opening) for opening in openings]

    def drop_lapsed(self, now_s: float) -> None:
        for partition, openings in list(self._partitions.items()):
            for opening in list(openings.values()):
                if opening.lapses_at_s <= now_s:
                    self._remove(partition, opening.name)

    def drop_partitions(self, prefix: str) -> None:
        """Unpins every partition whose name begins so."""
        for partition in [each for each in self._partitions if each.startswith(prefix)]:
            for name in list(self._partitions[partition]):
                self._remove(partition, name)

    def _remove(self, partition: str, name: str) -> None:
        openings = self._partitions[partition]
        del openings[name]
        self._keeper.pin(partition + name, set())
        if not openings:
            del self._partitions[partition]


def _common_length(left: Tokens, right: Tokens) -> int:
    limit = min(len(left), len(right))
    differences = np.flatnonzero(left[:limit] != right[:limit])
    return int(differences[0]) if differences.size else limit
