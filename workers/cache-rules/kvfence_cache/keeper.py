"""Decides which blocks are kept and which must leave, by the rules of `kvcache/block-pool.ts`.

It knows blocks only by their numbers, and nothing of any engine.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, takewhile

from kvfence_cache.ledger import Ledger, Path
from kvfence_cache.purges import PurgeList


@dataclass(frozen=True, slots=True)
class Payer:
    """The party that a request's blocks are charged to, and the domain that they belong to."""

    party: str
    path: Path
    cap_blocks: tuple[int, ...]
    """One for each account on the path."""
    purge_tags: tuple[str, ...] = ()
    revision: int = 0


OPERATOR = Payer(party="", path=(), cap_blocks=())
"""Pays for public blocks."""

CROWDED_TTL_DIVISOR = 10
"""Nobody may evict another's blocks, so in a crowded cache only early expiry makes room."""


@dataclass(eq=False, slots=True)
class _Holding:
    """What one party has. It exists only while that is something."""

    party: str
    path: Path
    cap_blocks: tuple[int, ...] = ()
    """As they were when it last added a block."""
    idle: OrderedDict[int, None] = field(default_factory=OrderedDict)
    block_count: int = 0


@dataclass(eq=False, slots=True)
class _Batch:
    """What blocks that were added together have in common."""

    payer: Payer
    holding: _Holding
    is_purged: bool = False


OnDrop = Callable[[Sequence[int], Sequence[int]], None]
"""Takes the blocks that have left the cache, and those among them that no request is using."""


class Keeper:
    """A kept block is in use by a request, or else withheld from the engine's free queue.

    A withheld block is idle, and so can be evicted or expire, unless a registration pins it.
    """

    def __init__(
        self, ledger: Ledger, ceiling_blocks: int, idle_ttl_s: float, on_drop: OnDrop
    ) -> None:
        self.ledger = ledger
        self.batches: dict[int, _Batch] = {}
        """Has every kept block."""
        self.withheld: set[int] = set()
        self._ceiling_blocks = ceiling_blocks
        self._idle_ttl_s = idle_ttl_s
        self._on_drop = on_drop
        self._holdings: dict[tuple[str, Path], _Holding] = {}
        self._idle_since_s: OrderedDict[int, float] = OrderedDict()
        self._crowded_since_s: OrderedDict[int, float] = OrderedDict()
        """The idle blocks that expire early. That is settled as each is released."""
        self._pins: dict[int, set[str]] = {}
        self._pinned_by: dict[str, set[int]] = {}
        self._purges = PurgeList()
        self._settled_revision = ledger.revision

    @property
    def public_blocks(self) -> int:
        holding = self._holdings.get((OPERATOR.party, OPERATOR.path))
        return holding.block_count if holding else 0

    def is_busy(self, block: int) -> bool:
        """Whether it is kept, and in use or pinned."""
        return block in self.batches and block not in self._idle_since_s

    def paid_by(self, payer: Payer, blocks: Iterable[int]) -> list[int]:
        """Those among these that are kept at this party's cost."""
        holding = self._holdings.get((payer.party, payer.path))
        kept = (block for block in blocks if block in self.batches)
        return [block for block in kept if self._holding_of(block) is holding]

    def admit(self, blocks: Sequence[int], payer: Payer) -> int:
        """Keeps as many of these blocks, which are in use, as it can. Returns that number.

        The party takes free room up to its caps, and then gives up its own oldest blocks.
        """
        if self._purges.covers(payer.purge_tags, payer.revision):
            return 0
        if payer is OPERATOR:
            self._shed(self._idle_since_s, min(len(blocks), self._unreserved_blocks))
        room = self._room_for(payer)
        holding = self._holdings.get((payer.party, payer.path))
        if holding is not None and room < len(blocks):
            victims = list(islice(holding.idle, len(blocks) - room))
            self.drop(victims)
            room += len(victims)
        self._add(blocks[:room], payer)
        return min(room, len(blocks))

    def take(self, blocks: Iterable[int]) -> None:
        """A request has begun to use these withheld blocks."""
        for block in blocks:
            self.withheld.remove(block)
            self._end_idleness(block, self.batches[block].holding)

    def release(self, blocks: Sequence[int], now_s: float) -> None:
        """No request uses these any more. The first is evicted first."""
        self.withheld.update(blocks)
        purged = []
        for block in blocks:
            batch = self.batches[block]
            if batch.is_purged:
                purged.append(block)
            elif block not in self._pins:
                self._idle_since_s[block] = now_s
                batch.holding.idle[block] = None
        self.drop(purged)
        self._shed(block for block in blocks if block in self._idle_since_s)
        idle = [block for block in blocks if block in self._idle_since_s]
        for holding, own in groupby(idle, self._holding_of):
            if self._is_crowded(holding):
                self._crowded_since_s.update(dict.fromkeys(own, now_s))

    def demote(self, blocks: Iterable[int]) -> None:
        """Makes the idle ones among these the first that their party gives up."""
        for block in blocks:
            if block in self._idle_since_s:
                self.batches[block].holding.idle.move_to_end(block, last=False)
                # Early expiry takes a party's blocks in this order, so it reaches these anyway.
                self._crowded_since_s.pop(block, None)

    def pin(self, name: str, blocks: set[int]) -> None:
        """Makes these all that `name` pins. A block that loses its last pin is dropped."""
        unpinned = self._pinned_by.pop(name, set()) - blocks
        if blocks:
            self._pinned_by[name] = blocks
        for block in blocks:
            self._pins.setdefault(block, set()).add(name)
            if block in self.batches:
                self._end_idleness(block, self.batches[block].holding)
        for block in unpinned:
            self._pins[block].remove(name)
        self.drop([block for block in unpinned if not self._pins[block]])

    def purge(self, tags: Iterable[str], revision: int) -> int:
        """Drops the purged blocks, those in use as they are released. Returns their number."""
        self._purges.add(tags, revision)
        for batch in set(self.batches.values()):
            batch.is_purged |= self._purges.covers(batch.payer.purge_tags, batch.payer.revision)
        purged = [block for block, batch in self.batches.items() if batch.is_purged]
        self.drop([block for block in purged if block in self.withheld])
        return len(purged)

    def expire(self, now_s: float) -> None:
        """Drops the blocks that have been idle too long, or that lie in a new reserve's room."""
        self.drop(_idle_until(self._idle_since_s, now_s - self._idle_ttl_s))
        due = _idle_until(self._crowded_since_s, now_s - self._idle_ttl_s / CROWDED_TTL_DIVISOR)
        for holding, own in [(key, list(run)) for key, run in groupby(due, self._holding_of)]:
            self._expire_early(holding, own)
        if self._settled_revision != self.ledger.revision:
            self._settled_revision = self.ledger.revision
            self._shed(self._idle_since_s)

    def drop(self, blocks: Sequence[int]) -> None:
        if not blocks:
            return
        holdings = [self.batches.pop(block).holding for block in blocks]
        for block, holding in zip(blocks, holdings, strict=True):
            self._end_idleness(block, holding)
            for name in self._pins.pop(block, ()):
                self._pinned_by[name].remove(block)
        for holding, count in Counter(holdings).items():
            self._charge(holding, -count)

        unused = [block for block in blocks if block in self.withheld]
        self.withheld.difference_update(unused)
        self._on_drop(blocks, unused)

    @property
    def _unreserved_blocks(self) -> int:
        """The most that further public prompts can have."""
        return self.ledger.capacity_blocks - self.ledger.reserved_blocks - self.public_blocks

    def _holding_of(self, block: int) -> _Holding:
        return self.batches[block].holding

    def _end_idleness(self, block: int, holding: _Holding) -> None:
        if self._idle_since_s.pop(block, None) is not None:
            self._crowded_since_s.pop(block, None)
            del holding.idle[block]

    def _is_crowded(self, holding: _Holding) -> bool:
        """Never inside a reserve, where hits may not depend on others."""
        path, ledger = holding.path, self.ledger
        if not path or not ledger.has_surplus(path):
            return False
        return ledger.is_crowded(path, holding.cap_blocks, holding.block_count, self.public_blocks)

    def _expire_early(self, holding: _Holding, due: Sequence[int]) -> None:
        """The party's older blocks go first, since they may continue these. Its reserve stays."""
        for block in due:
            del self._crowded_since_s[block]
        oldest = [*takewhile(lambda block: block != due[-1], holding.idle), due[-1]]
        self.drop(oldest[: self.ledger.surplus_blocks(holding.path)])

    def _shed(self, idle: Iterable[int], spare_blocks: int = 0) -> None:
        """Drops those that no reserve covers, in order, until the ledger has this much to spare."""
        ledger = self.ledger
        most_blocks = ledger.capacity_blocks - max(0, spare_blocks)
        if ledger.charged_blocks <= most_blocks:
            return
        for block in list(idle):
            holding = self.batches[block].holding
            # A public block is idle only between its warm-up's end and its pinning.
            if holding.path and ledger.has_surplus(holding.path):
                self.drop([block])
                if ledger.charged_blocks <= most_blocks:
                    return

    def _room_for(self, payer: Payer) -> int:
        ledger = self.ledger
        if payer is OPERATOR:
            # The blocks that should make way may be in use. So public ones can overdraw the kept
            # share, until those are released.
            room = min(self._unreserved_blocks, self._ceiling_blocks - ledger.charged_blocks)
        else:
            room = ledger.room_for(payer.path, payer.cap_blocks)
        return max(0, min(room, self._ceiling_blocks - len(self.batches)))

    def _add(self, blocks: Sequence[int], payer: Payer) -> None:
        if not blocks:
            return
        key = (payer.party, payer.path)
        holding = self._holdings.get(key)
        if holding is None:
            holding = self._holdings[key] = _Holding(payer.party, payer.path)
        holding.cap_blocks = payer.cap_blocks
        self.batches.update(dict.fromkeys(blocks, _Batch(payer, holding)))
        self._charge(holding, len(blocks))

    def _charge(self, holding: _Holding, blocks: int) -> None:
        self.ledger.charge(holding.path, blocks)
        holding.block_count += blocks
        if holding.block_count == 0:
            del self._holdings[holding.party, holding.path]


def _idle_until(since_s: OrderedDict[int, float], latest_s: float) -> list[int]:
    return list(takewhile(lambda block: since_s[block] <= latest_s, since_s))
