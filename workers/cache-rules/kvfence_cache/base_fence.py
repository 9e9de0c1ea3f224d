"""What a fence does in any engine: it holds the public partitions, and obeys the gateway."""

import itertools
import secrets
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol

from kvfence_cache.keeper import OPERATOR, Allowance, Keeper, Payer, Pins
from kvfence_cache.ledger import Path
from kvfence_cache.messages import Account, Owner, Purge, Renewal, Reserve, Terms, Warmup
from kvfence_cache.partition import Keys, Opening, text_of
from kvfence_cache.public import PublicPartitions
from kvfence_cache.purges import PurgeList

PROBE_ACCOUNT = ("probe",)


class Measure(Protocol):
    """Converts between the gateway's tokens and the keeper's blocks."""

    @property
    def block_tokens(self) -> int: ...
    @property
    def kept_blocks(self) -> int: ...
    @property
    def probe_blocks(self) -> int: ...
    def blocks_within(self, tokens: int) -> int: ...
    def blocks_covering(self, tokens: int) -> int: ...
    def tokens_in(self, blocks: int) -> int: ...


@dataclass(frozen=True)
class RunningWarmup:
    """No other request is lent its keys until it has ended."""

    partition: str
    warmup: Warmup
    payer: Payer
    release_count: int
    """When it began."""
    pins: Pins = field(default_factory=Pins)
    """All that it has borrowed or written, so that none of it leaves meanwhile."""


class BaseFence(Generic[Keys]):
    def __init__(self, keeper: Keeper, measure: Measure, now_s: Callable[[], float]) -> None:
        self.keeper = keeper
        self.public = PublicPartitions[Keys](keeper)
        self.instance_id = secrets.token_hex(16)
        """Changes whenever the gateway has to register everything again."""
        self._measure = measure
        self._now_s = now_s
        self._serials = itertools.count()
        self._releases = PurgeList()
        self._release_count = 0
        self._settled_room: tuple[int, int] | None = None
        self.set_reserves([])

    def status(self) -> dict[str, Any]:
        measure = self._measure
        return {
            "instanceId": self.instance_id,
            "blockTokens": measure.block_tokens,
            "keptTokens": measure.tokens_in(measure.kept_blocks),
            "publicTokens": measure.tokens_in(self.keeper.public_blocks),
            "prefixTokens": measure.tokens_in(self.keeper.prefix_blocks),
            "usedTokens": measure.tokens_in(len(self.keeper.batches)),
            "hasExternalTier": False,
            "fencesText": True,
            "holdsPrefixes": True,
        }

    def set_reserves(self, reserves: Sequence[Reserve]) -> None:
        blocks = {each.path: self._measure.blocks_covering(each.tokens) for each in reserves}
        self._reserve_blocks(blocks)

    def purge(self, purge: Purge) -> int:
        """Returns the number of blocks that it frees."""
        freed_blocks = self.keeper.purge(purge.tags, purge.revision)
        self.public.drop_purged(purge.tags)
        return freed_blocks

    def renew(self, renewal: Renewal) -> dict[str, list[Opening[Keys]]]:
        """Returns each group's openings. One whose lender has gone must be warmed up again."""
        lapses_at_s = self._now_s() + renewal.ttl_ms / 1000
        groups = {group: self.public.in_group(group) for group in renewal.groups}
        held = {
            group: openings
            for group, openings in groups.items()
            if openings and not any(self.keeper.orphans.are_among(each.blocks) for each in openings)
        }
        for opening in itertools.chain.from_iterable(held.values()):
            opening.lapses_at_s = max(opening.lapses_at_s, lapses_at_s)
        return held

    def release(self, groups: Sequence[str]) -> None:
        """Their warm-ups that have begun will register nothing."""
        self._release_count += 1
        self._releases.add(groups, self._release_count)
        for group in groups:
            self.public.remove(self.public.in_group(group))

    def expire(self) -> None:
        now_s = self._now_s()
        self.public.drop_damaged()
        self.public.drop_lapsed(now_s)
        room = (self.keeper.ledger.revision, self.keeper.public_blocks)
        if room != self._settled_room:
            self._settled_room = room
            self.public.drop_overdrawn()
        self.keeper.expire(now_s)

    def note_reset(self) -> None:
        self.public.drop_lapsed(float("inf"))
        self.instance_id = secrets.token_hex(16)

    def _reserve_blocks(self, blocks: dict[Path, int]) -> None:
        for ledger in (self.keeper.ledger, self.keeper.pinned):
            ledger.set_reserves({**blocks, PROBE_ACCOUNT: self._measure.probe_blocks})

    def _warmup_payer(self, terms: Terms) -> Payer:
        # Any owner makes it an application's, so that no part of a split takes the operator's room.
        owner = terms.owner or terms.prefiller_owner
        if owner is None:
            return OPERATOR
        account = owner.allowance or Account(owner.accounts[0].id, cap_tokens=0)
        allowance = Allowance(account.id, self._measure.blocks_within(account.cap_tokens))
        return replace(self._payer_of(owner), allowance=allowance)

    def _namespace_of(self, partition: str) -> str:
        """What makes the keys of a warm-up's new blocks unlike those of any other partition."""
        return f"{self.keeper.orphans.epoch_of(partition)} {partition}"

    def _begin_warmup(self, partition: str, warmup: Warmup, payer: Payer) -> RunningWarmup:
        return RunningWarmup(partition, warmup, payer, self._release_count)

    def _end_warmup(
        self,
        running: RunningWarmup,
        tokens: Sequence[int],
        keys: Keys,
        pinned_tokens: int,
        *,
        is_whole: bool,
    ) -> None:
        """Registers what it has pinned. Only a public prompt is registered in part."""
        warmup, pins = running.warmup, running.pins
        groups = [warmup.group] if warmup.group else []
        is_prefix = bool(groups) or running.payer is not OPERATOR
        is_withdrawn = (
            pins.is_purged
            or self.keeper.is_purged(running.payer)
            or self._releases.covers(groups, running.release_count)
        )
        if not is_withdrawn and (is_whole if is_prefix else pins.blocks):
            opening = Opening(
                serial=next(self._serials),
                partition=running.partition,
                group=warmup.group,
                name=warmup.opening,
                payer=running.payer,
                text=text_of(tokens),
                keys=keys,
                blocks=array("i", sorted(pins.blocks)),
                pinned_tokens=pinned_tokens,
                lapses_at_s=self._now_s() + warmup.ttl_ms / 1000,
            )
            self.public.register(opening)
            # A reserve may have been given its room while it ran.
            self._settled_room = None
        self.keeper.unpin(pins, pins.blocks)

    def _payer_of(self, owner: Owner) -> Payer:
        caps = (self._measure.blocks_within(account.cap_tokens) for account in owner.accounts)
        return Payer(
            party=owner.party,
            path=tuple(account.id for account in owner.accounts),
            cap_blocks=tuple(caps),
            purge_tags=owner.purge_tags,
            revision=owner.revision,
        )
