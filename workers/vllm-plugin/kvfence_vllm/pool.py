"""vLLM's block pool, with a keeper deciding what stays cached."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from vllm.v1.core.block_pool import BlockPool
from vllm.v1.core.kv_cache_utils import (
    BlockHash,
    BlockHashWithGroupId,
    KVCacheBlock,
    make_block_hash_with_group_id,
)
from vllm.v1.request import Request

from kvfence_cache.keeper import Keeper, Payer
from kvfence_cache.ledger import Ledger
from kvfence_vllm.sizing import Sizing


@dataclass(slots=True)
class WritePermit:
    """What one request may leave in the cache."""

    payer: Payer | None
    """None once a block has been refused, since later ones would be of no use without it."""
    after_tokens: int = 0
    """Its public part, which it may only read."""
    until_tokens: float = float("inf")

    def payer_at(self, end_token: int) -> Payer | None:
        """Who pays for a block that ends here, if it may be written."""
        return self.payer if self.after_tokens < end_token <= self.until_tokens else None


class FencedPool(BlockPool):
    """A kept block never enters the free queue, so no other request's needs can evict it.

    The pool withholds the block's last reference, and hands that to the next request that hits it.
    Adding a reference instead would mislead the parts of vLLM that need exact counts.

    A request with no permit is cached as in stock vLLM, in the room that running requests leave.
    """

    keeper: Keeper
    permits: dict[str, WritePermit]
    """By request id."""
    _now_s: Callable[[], float]

    @classmethod
    def convert(
        cls, stock: BlockPool, sizing: Sizing, idle_ttl_s: float, now_s: Callable[[], float]
    ) -> "FencedPool":
        """In place, because vLLM builds the pool itself and has already handed it around."""
        stock.__class__ = cls
        pool = cast(FencedPool, stock)
        ledger = Ledger(sizing.kept_blocks + sizing.probe_blocks)
        pool.keeper = Keeper(ledger, sizing.ceiling_blocks, idle_ttl_s, pool._give_back)
        pool.permits = {}
        pool._now_s = now_s
        return pool

    def cache_full_blocks(
        self,
        request: Request,
        blocks: list[KVCacheBlock],
        num_cached_blocks: int,
        num_full_blocks: int,
        block_size: int,
        kv_cache_group_id: int,
        block_mask: list[bool] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        permit = self.permits.get(request.request_id)
        if permit is not None:
            hashes_per_block = block_size // self.hash_block_size
            group_suffix = make_block_hash_with_group_id(BlockHash(b""), kv_cache_group_id)
            offered = []
            for index in range(num_cached_blocks, num_full_blocks):
                is_masked = block_mask is not None and not block_mask[index - num_cached_blocks]
                if is_masked or blocks[index].is_null:
                    continue
                if permit.payer_at((index + 1) * block_size) is None:
                    continue
                block_hash = request.block_hashes[(index + 1) * hashes_per_block - 1]
                if self._clear_way(blocks[index], BlockHashWithGroupId(block_hash + group_suffix)):
                    offered.append(index)

            block_mask = [False] * (num_full_blocks - num_cached_blocks)
            kept_count = self._admit([blocks[index].block_id for index in offered], permit)
            if kept_count == 0:
                return
            for index in offered[:kept_count]:
                block_mask[index - num_cached_blocks] = True

        super().cache_full_blocks(
            request,
            blocks,
            num_cached_blocks,
            num_full_blocks,
            block_size,
            kv_cache_group_id,
            block_mask,
            *args,
            **kwargs,
        )

    def cache_partial_block(
        self,
        request: Request,
        block: KVCacheBlock,
        num_tokens: int,
        kv_cache_group_id: int,
        block_size: int,
        *args: Any,
        **kwargs: Any,
    ) -> BlockHashWithGroupId | None:
        permit = self.permits.get(request.request_id)
        if permit is not None and permit.payer_at(num_tokens) is None:
            if kwargs.get("replace_existing_hashes"):
                self._maybe_evict_cached_block(block)
            return None

        key = super().cache_partial_block(
            request, block, num_tokens, kv_cache_group_id, block_size, *args, **kwargs
        )
        if permit is None or key is None or block.block_id in self.keeper.batches:
            return key
        if self._admit([block.block_id], permit) == 0:
            self._maybe_evict_cached_block(block)
            return None
        return key

    def touch(self, blocks: Sequence[KVCacheBlock]) -> None:
        super().touch(blocks)
        withheld = self.keeper.withheld
        handed_over = [block for block in blocks if block.block_id in withheld]
        for block in handed_over:
            block.ref_cnt -= 1
        self.keeper.take([block.block_id for block in handed_over])

    def free_blocks(
        self, ordered_blocks: Iterable[KVCacheBlock], *args: Any, **kwargs: Any
    ) -> None:
        kept = self.keeper.batches
        unkept = []
        released = []
        for block in ordered_blocks:
            if block.block_id not in kept:
                unkept.append(block)
            elif block.ref_cnt > 1:
                block.ref_cnt -= 1
            else:
                released.append(block.block_id)
        super().free_blocks(unkept, *args, **kwargs)
        self.keeper.release(released, self._now_s())

    def get_usage(self) -> float:
        """The share in use of what running requests can have: 0 when idle, and 1 when full."""
        available_count = self.num_gpu_blocks - 1 - len(self.keeper.withheld)
        return 1 - self.get_num_free_blocks() / available_count

    def reset_prefix_cache(self) -> bool:
        # vLLM refuses while a request holds a block, and then nothing should be lost.
        if self.get_usage() == 0:
            self.keeper.drop(list(self.keeper.withheld))
        return super().reset_prefix_cache()

    def _remove_cached_block_hashes(self, block: KVCacheBlock) -> list[BlockHashWithGroupId]:
        """Every way in which vLLM uncaches a block leads here."""
        removed = super()._remove_cached_block_hashes(block)
        if block.block_id in self.keeper.batches:
            self.keeper.drop([block.block_id])
        return removed

    def _clear_way(self, block: KVCacheBlock, key: BlockHashWithGroupId) -> bool:
        """Whether to cache the block. vLLM would cache a key twice, and so charge for it twice."""
        twin = self.cached_block_hash_to_block.get_one_block(key)
        if twin is not None:
            if self.keeper.is_busy(twin.block_id):
                return False
            self._maybe_evict_cached_block(twin)
        if block.block_hash is not None:
            # It was cached while only partly full.
            self._maybe_evict_cached_block(block)
        return True

    def _admit(self, block_ids: Sequence[int], permit: WritePermit) -> int:
        if permit.payer is None or not block_ids:
            return 0
        kept_count = self.keeper.admit(block_ids, permit.payer)
        if kept_count < len(block_ids):
            permit.payer = None
        return kept_count

    def _give_back(self, dropped: Sequence[int], unused: Sequence[int]) -> None:
        """The hash goes too: left in the free queue, its lifetime would show others' traffic."""
        for block_id in dropped:
            self._maybe_evict_cached_block(self.blocks[block_id])
        super().free_blocks([self.blocks[block_id] for block_id in unused])
