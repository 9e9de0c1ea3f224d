"""The registered openings of every partition: who may borrow their keys, and when they leave."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Generic

from kvfence_cache.keeper import Keeper
from kvfence_cache.partition import TOKEN_BYTES, Keys, Match, Opening, Partition, text_of

MAX_INDEXED_TOKENS = 2**27
"""Openings that share their blocks take no room in the cache, but about 5 bytes a token here."""
MAX_INDEXED_TOKENS_OF_TENANT = MAX_INDEXED_TOKENS // 4
"""The operator has as much, however full the index is."""
OPENING_OVERHEAD_TOKENS = 256


class PublicPartitions(Generic[Keys]):
    """No request evicts an opening, so a hit on one says nothing about who else has used it.

    Nothing here is ordered by an object's address, since SGLang's ranks must free blocks alike.
    """

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._partitions: dict[str, Partition[Keys]] = {}
        self._openings: dict[int, Opening[Keys]] = {}
        """By serial number."""
        self._by_group: dict[str | None, dict[tuple[str, str], Opening[Keys]]] = {}
        self._by_purge_tag: dict[str, dict[int, Opening[Keys]]] = {}
        self._lapses: list[tuple[float, int]] = []
        """A heap of times and serial numbers. An opening may since have been renewed or removed."""
        self._indexed_tokens = 0
        self._indexed_tokens_of: Counter[str | None] = Counter()

    def in_group(self, group: str | None) -> list[Opening[Keys]]:
        return list(self._by_group.get(group, {}).values())

    def register(self, opening: Opening[Keys]) -> None:
        """Pins its blocks, in place of any earlier one of that name, unless the index is full."""
        self.drop_damaged()
        place = (opening.partition, opening.name)
        earlier = self._by_group.get(opening.group, {}).get(place)
        if not self._has_room(opening, earlier):
            return
        if opening.partition not in self._partitions:
            self._partitions[opening.partition] = Partition(opening.partition)
        partition = self._partitions[opening.partition]
        partition.add(opening)
        self._keeper.pin(partition.pins, opening.blocks)
        if earlier is not None:
            # Another gateway may have asked for longer.
            opening.lapses_at_s = max(opening.lapses_at_s, earlier.lapses_at_s)
            self.remove([earlier])

        self._openings[opening.serial] = opening
        self._by_group.setdefault(opening.group, {})[place] = opening
        for tag in opening.payer.purge_tags:
            self._by_purge_tag.setdefault(tag, {})[opening.serial] = opening
        self._count(opening, _weight_of(opening))
        heapq.heappush(self._lapses, (opening.lapses_at_s, opening.serial))
        if len(self._lapses) > 2 * len(self._openings):
            self._lapses = sorted((each.lapses_at_s, key) for key, each in self._openings.items())

    def matches(
        self, partitions: Iterable[str], prompt: Sequence[int], *, is_warmup: bool
    ) -> list[Match[Keys]]:
        """At most three openings of each partition, those with most in common first."""
        self.drop_damaged()
        known = [self._partitions[name] for name in partitions if name in self._partitions]
        text = text_of(prompt[: max((each.longest_tokens for each in known), default=0)])
        matches = [match for partition in known for match in partition.matches(text)]
        if is_warmup:
            orphans = self._keeper.orphans
            matches = [each for each in matches if not orphans.are_among(each.opening.blocks)]
        return sorted(matches, key=lambda match: -match.equal_tokens)

    def remove(self, openings: Iterable[Opening[Keys]]) -> None:
        """Blocks that another opening has, in any partition, stay."""
        for opening in openings:
            del self._openings[opening.serial]
            _forget(self._by_group, opening.group, (opening.partition, opening.name))
            for tag in set(opening.payer.purge_tags):
                _forget(self._by_purge_tag, tag, opening.serial)
            self._count(opening, -_weight_of(opening))
            partition = self._partitions[opening.partition]
            self._keeper.unpin(partition.pins, partition.remove(opening))
            if not partition.openings:
                del self._partitions[opening.partition]

    def drop_lapsed(self, now_s: float) -> None:
        while self._lapses and self._lapses[0][0] <= now_s:
            opening = self._openings.get(heapq.heappop(self._lapses)[1])
            if opening is None:
                continue
            if opening.lapses_at_s <= now_s:
                self.remove([opening])
            else:
                heapq.heappush(self._lapses, (opening.lapses_at_s, opening.serial))

    def drop_purged(self, tags: Iterable[str]) -> None:
        """Those that have only borrowed their blocks go too."""
        for tag in tags:
            tagged = self._by_purge_tag.get(tag, {}).values()
            self.remove([each for each in tagged if self._keeper.is_purged(each.payer)])
        self.drop_damaged()

    def drop_damaged(self) -> None:
        """Forgets those that have lost a block, so that the gateway registers them again."""
        for name, lost in self._keeper.take_lost_pins().items():
            openings = self._partitions[name].openings if name in self._partitions else []
            self.remove([each for each in openings if not lost.isdisjoint(each.blocks)])

    def drop_overdrawn(self) -> None:
        """The newest prefixes give up the room that a reserve or a public prompt now has."""
        pinned = self._keeper.pinned
        for serial in sorted(self._openings, reverse=True) if pinned.is_overdrawn else ():
            opening = self._openings[serial]
            if opening.payer.allowance and pinned.has_surplus(opening.payer.path):
                self.remove([opening])
                if not pinned.is_overdrawn:
                    return

    def drop_partitions(self, prefix: str) -> None:
        """Unpins every partition whose name begins so."""
        for name in [each for each in self._partitions if each.startswith(prefix)]:
            self.remove(self._partitions[name].openings[::-1])

    def _has_room(self, opening: Opening[Keys], earlier: Opening[Keys] | None) -> bool:
        tenant = _tenant_of(opening)
        tokens = _weight_of(opening) - (_weight_of(earlier) if earlier else 0)
        if tenant and tokens > 0 and self._indexed_tokens + tokens > MAX_INDEXED_TOKENS:
            return False
        return self._indexed_tokens_of[tenant] + tokens <= MAX_INDEXED_TOKENS_OF_TENANT

    def _count(self, opening: Opening[Keys], tokens: int) -> None:
        tenant = _tenant_of(opening)
        self._indexed_tokens += tokens
        self._indexed_tokens_of[tenant] += tokens
        if self._indexed_tokens_of[tenant] == 0:
            del self._indexed_tokens_of[tenant]


def _tenant_of(opening: Opening[Any]) -> str | None:
    return opening.payer.allowance.id if opening.payer.allowance else None


def _weight_of(opening: Opening[Any]) -> int:
    return len(opening.text) // TOKEN_BYTES + OPENING_OVERHEAD_TOKENS


def _forget(index: dict[Any, dict[Any, Any]], outer: object, inner: object) -> None:
    del index[outer][inner]
    if not index[outer]:
        del index[outer]
