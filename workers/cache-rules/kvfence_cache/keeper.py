"""Decides which blocks are kept and which must leave, by the rules of `kvcache/block-pool.ts`.

It knows blocks only by their numbers, and nothing of any engine.
"""

import heapq
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, takewhile

from kvfence_cache.ledger import Ledger, Path
from kvfence_cache.orphans import Orphans
from kvfence_cache.purges import PurgeList


@dataclass(frozen=True, slots=True)
class Allowance:
    """What all of a tenant's prefixes may take together."""

    id: str
    cap_blocks: int


@dataclass(frozen=True, slots=True)
class Payer:
    """The party that a request's blocks are charged to, and the domain that they belong to."""

    party: str
    path: Path
    cap_blocks: tuple[int, ...]
    """One for each account on the path."""
    purge_tags: tuple[str, ...] = ()
    revision: int = 0
    allowance: Allowance | None = None
    """Present when it pays for an application's prefix, whose blocks are pinned."""


OPERATOR = Payer(party="", path=(), cap_blocks=())
"""Pays for public blocks."""

CROWDED_TTL_DIVISOR = 10
"""Nobody may evict another's blocks, so in a crowded cache only early expiry makes room."""


@dataclass(eq=False, slots=True)
class Pins:
    """The blocks that one partition, or one running warm-up, keeps from leaving."""

    partition: str | None = None
    blocks: set[int] = field(default_factory=set)
    is_purged: bool = False
    """A purge has taken some of them."""


@dataclass(eq=False, slots=True)
class _Holding:
    """What one party has. It exists only while that is something."""

    party: str | None
    """None for the prefixes that an account has registered."""
    path: Path
    cap_blocks: tuple[int, ...] = ()
    """As they were when it last added a block."""
    idle: OrderedDict[int, None] = field(default_factory=OrderedDict)
    block_count: int = 0
    allowance: Allowance | None = None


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
        self.pinned = Ledger(ledger.capacity_blocks)
        """The accounts as they would be with only public prompts and prefixes."""
        self.batches: dict[int, _Batch] = {}
        """Has every kept block."""
        self.withheld: set[int] = set()
        self._ceiling_blocks = ceiling_blocks
        self._idle_ttl_s = idle_ttl_s
        self._on_drop = on_drop
        self._holdings: dict[tuple[str | None, Path], _Holding] = {}
        self._idle_since_s: OrderedDict[int, float] = OrderedDict()
        self._crowded_since_s: OrderedDict[int, float] = OrderedDict()
        """The idle blocks that expire early. That is settled as each is released."""
        self._pins: dict[int, dict[Pins, None]] = {}
        self._lost_pins: dict[str, set[int]] = {}
        self.orphans = Orphans()
        self._prefix_blocks_of: Counter[str] = Counter()
        self._purges = PurgeList()
        self._settled_revision = ledger.revision

    @property
    def public_blocks(self) -> int:
        holding = self._holdings.get(_key_of(OPERATOR))
        return holding.block_count if holding else 0

    @property
    def prefix_blocks(self) -> int:
        return self._prefix_blocks_of.total()

    def is_purged(self, payer: Payer) -> bool:
        return self._purges.covers(payer.purge_tags, payer.revision)

    def is_busy(self, block: int) -> bool:
        """Whether it is kept, and in use or pinned."""
        return block in self.batches and block not in self._idle_since_s

    def paid_by(self, payer: Payer, blocks: Iterable[int]) -> list[int]:
        """Those among these that are kept at this party's cost."""
        holding = self._holdings.get(_key_of(payer))
        kept = (block for block in blocks if block in self.batches)
        return [block for block in kept if self._holding_of(block) is holding]

    def admit(self, blocks: Sequence[int], payer: Payer) -> int:
        """Keeps as many of these blocks, which are in use, as it can. Returns that number.

        The party takes free room up to its caps, and then gives up its own oldest blocks.
        """
        if self.is_purged(payer):
            return 0
        if payer.allowance is not None:
            return self._admit_prefix(blocks, payer, payer.allowance)
        if payer is OPERATOR:
            self._shed(self._idle_since_s, min(len(blocks), self._unreserved_blocks))
        room = self._room_for(payer)
        holding = self._holdings.get(_key_of(payer))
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

    def pin(self, pins: Pins, blocks: Iterable[int]) -> None:
        """Adds those that are kept to the pins."""
        for block in blocks:
            batch = self.batches.get(block)
            if batch is None or block in pins.blocks:
                continue
            if batch.is_purged:
                pins.is_purged = True
                continue
            pins.blocks.add(block)
            self._pins.setdefault(block, {})[pins] = None
            self._end_idleness(block, batch.holding)
            if pins.partition is not None:
                self.orphans.note_pin(block, pins.partition)

    def unpin(self, pins: Pins, blocks: Iterable[int]) -> None:
        """A block that loses its last pin is dropped."""
        unpinned = sorted(pins.blocks.intersection(blocks))
        pins.blocks.difference_update(unpinned)
        for block in unpinned:
            del self._pins[block][pins]
        self.drop([block for block in unpinned if not self._pins[block]])
        if pins.partition is not None:
            self.orphans.note_unpinned(unpinned, pins.partition)

    def take_lost_pins(self) -> dict[str, set[int]]:
        """The pinned blocks that have been dropped since the last call, by partition."""
        lost, self._lost_pins = self._lost_pins, {}
        return lost

    def purge(self, tags: Iterable[str], revision: int) -> int:
        """Drops the purged blocks, a caller's in use as they are released. Returns their number."""
        self._purges.add(tags, revision)
        for batch in set(self.batches.values()):
            batch.is_purged |= self.is_purged(batch.payer)
        purged = [block for block, batch in self.batches.items() if batch.is_purged]
        for block in purged:
            for pins in self._pins.get(block, ()):
                pins.is_purged = True
        self.drop([block for block in purged if block in self.withheld or block in self._pins])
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
            if block in self._pins:
                self.orphans.forget(block)
            for pins in self._pins.pop(block, ()):
                pins.blocks.remove(block)
                if pins.partition is not None:
                    self._lost_pins.setdefault(pins.partition, set()).add(block)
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
            if holding.path and ledger.has_surplus(holding.path):
                self.drop([block])
                if ledger.charged_blocks <= most_blocks:
                    return

    def _admit_prefix(self, blocks: Sequence[int], payer: Payer, allowance: Allowance) -> int:
        """Keeps all of them or none, and displaces nothing in vain."""
        if self._prefix_blocks_of[allowance.id] + len(blocks) > allowance.cap_blocks:
            return 0
        victims = self._victims_for(len(blocks), payer)
        if victims is None:
            return 0
        self.drop(victims)
        self._add(blocks, payer)
        return len(blocks)

    def _victims_for(self, block_count: int, payer: Payer) -> list[int] | None:
        """The oldest idle blocks of its account and its end users, if they would make the room."""
        victims: list[int] = []

        def is_enough() -> bool:
            return self._room_for(payer, leaving_blocks=len(victims)) >= block_count

        if is_enough():
            return victims
        depth = len(payer.path)
        own = (each.idle for each in self._holdings.values() if each.path[:depth] == payer.path)
        # The ledger is charged as if they had left, and then put back.
        for block in heapq.merge(*own, key=self._idle_since_s.__getitem__):
            victims.append(block)
            self.ledger.charge(self._holding_of(block).path, -1)
            if is_enough():
                break
        has_room = is_enough()
        for block in victims:
            self.ledger.charge(self._holding_of(block).path, 1)
        return victims if has_room else None

    def _room_for(self, payer: Payer, leaving_blocks: int = 0) -> int:
        ledger = self.ledger
        if payer is OPERATOR:
            # The blocks that should make way may be in use. So public ones can overdraw the kept
            # share, until those are released.
            room = min(self._unreserved_blocks, self._ceiling_blocks - ledger.charged_blocks)
        else:
            room = ledger.room_for(payer.path, payer.cap_blocks)
        return max(0, min(room, self._ceiling_blocks - len(self.batches) + leaving_blocks))

    def _add(self, blocks: Sequence[int], payer: Payer) -> None:
        if not blocks:
            return
        key = _key_of(payer)
        holding = self._holdings.get(key)
        if holding is None:
            holding = self._holdings[key] = _Holding(*key, allowance=payer.allowance)
        holding.cap_blocks = payer.cap_blocks
        self.batches.update(dict.fromkeys(blocks, _Batch(payer, holding)))
        self._charge(holding, len(blocks))

    def _charge(self, holding: _Holding, blocks: int) -> None:
        self.ledger.charge(holding.path, blocks)
        if holding.allowance or not holding.path:
            self.pinned.charge(holding.path, blocks)
        if holding.allowance:
            tenant = holding.allowance.id
            self._prefix_blocks_of[tenant] += blocks
            if self._prefix_blocks_of[tenant] == 0:
                del self._prefix_blocks_of[tenant]
        holding.block_count += blocks
        if holding.block_count == 0:
            del self._holdings[holding.party, holding.path]


def _key_of(payer: Payer) -> tuple[str | None, Path]:
    return (None if payer.allowance else payer.party, payer.path)


def _idle_until(since_s: OrderedDict[int, float], latest_s: float) -> list[int]:
    return list(takewhile(lambda block: since_s[block] <= latest_s, since_s))
