"""What a fence does in any engine: it holds the public partitions, and obeys the gateway."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol

from kvfence_cache.keeper import Keeper, Payer
from kvfence_cache.ledger import Path
from kvfence_cache.messages import Owner, Purge, Reserve
from kvfence_cache.public import Keys, PublicPartitions

PROBE_ACCOUNT = ("probe",)
LAPSE_CHECK_INTERVAL_S = 1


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


class BaseFence(Generic[Keys]):
    def __init__(self, keeper: Keeper, measure: Measure, now_s: Callable[[], float]) -> None:
        self.keeper = keeper
        self.public = PublicPartitions[Keys](keeper)
        self.instance_id = secrets.token_hex(16)
        """Changes whenever the gateway has to register everything again."""
        self._measure = measure
        self._now_s = now_s
        self._lapse_check_at_s = 0.0
        self.set_reserves([])

    def status(self) -> dict[str, Any]:
        measure = self._measure
        return {
            "instanceId": self.instance_id,
            "blockTokens": measure.block_tokens,
            "keptTokens": measure.tokens_in(measure.kept_blocks),
            "publicTokens": measure.tokens_in(self.keeper.public_blocks),
            "usedTokens": measure.tokens_in(len(self.keeper.batches)),
            "hasExternalTier": False,
            "fencesText": True,
        }

    def set_reserves(self, reserves: Sequence[Reserve]) -> None:
        blocks = {each.path: self._measure.blocks_covering(each.tokens) for each in reserves}
        self._reserve_blocks(blocks)

    def purge(self, purge: Purge) -> int:
        """Returns the number of blocks that it frees."""
        return self.keeper.purge(purge.tags, purge.revision)

    def expire(self) -> None:
        now_s = self._now_s()
        self.keeper.expire(now_s)
        if now_s >= self._lapse_check_at_s:
            self._lapse_check_at_s = now_s + LAPSE_CHECK_INTERVAL_S
            self.public.drop_lapsed(now_s)

    def note_reset(self) -> None:
        self.public.drop_lapsed(float("inf"))
        self.instance_id = secrets.token_hex(16)

    def _reserve_blocks(self, blocks: dict[Path, int]) -> None:
        self.keeper.ledger.set_reserves({**blocks, PROBE_ACCOUNT: self._measure.probe_blocks})

    def _payer_of(self, owner: Owner) -> Payer:
        caps = (self._measure.blocks_within(account.cap_tokens) for account in owner.accounts)
        return Payer(
            party=owner.party,
            path=tuple(account.id for account in owner.accounts),
            cap_blocks=tuple(caps),
            purge_tags=owner.purge_tags,
            revision=owner.revision,
        )
