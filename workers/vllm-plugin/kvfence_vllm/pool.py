"""vLLM's block pool, with a keeper deciding what stays cached."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from vllm.v1.core.block_pool import BlockPool
from vllm.v1.core.kv_cache_coordinator import KVCacheCoordinator
from vllm.v1.core.kv_cache_utils import (
    BlockHash,
    BlockHashWithGroupId,
    KVCacheBlock,
    make_block_hash_with_group_id,
)
from vllm.v1.core.single_type_kv_cache_manager import SingleTypeKVCacheManager
from vllm.v1.request import Request

from kvfence_cache.keeper import OPERATOR, Keeper, Payer, Pins
from kvfence_cache.ledger import Ledger
from kvfence_vllm.checkpoints import Checkpoints
from kvfence_vllm.sizing import Sizing


@dataclass(slots=True)
class WritePermit:
    """What one request may leave in the cache."""

    payer: Payer | None
    """None once a block has been refused, since later ones would be of no use without it."""
    after_tokens: int = 0
    """Its public part, which it may only read."""
    until_tokens: float = float("inf")
    resumed_tokens: int = 0
    """What it hit when it began."""
    pins: Pins | None = None
    """A warm-up's, which take each block that it keeps."""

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
    checkpoints: Checkpoints
    permits: dict[str, WritePermit]
    """By request id."""
    _managers: Sequence[SingleTypeKVCacheManager]
    _now_s: Callable[[], float]

    @classmethod
    def convert(
        cls,
        coordinator: KVCacheCoordinator,
        sizing: Sizing,
        idle_ttl_s: float,
        now_s: Callable[[], float],
    ) -> "FencedPool":
        """In place, because vLLM builds the pool itself and has already handed it around."""
        coordinator.block_pool.__class__ = cls
        pool = cast(FencedPool, coordinator.block_pool)
        pool.checkpoints = Checkpoints(coordinator)
        ledger = Ledger(sizing.kept_blocks + sizing.probe_blocks)
        pool.keeper = Keeper(ledger, sizing.ceiling_blocks, idle_ttl_s, pool._give_back)
        pool.permits = {}
        pool._managers = coordinator.single_type_managers
        pool._now_s = now_s
        return pool

    def note_hit(self, request: Request, hit_tokens: int) -> None:
        """A new turn of a conversation makes an old checkpoint its party's first to go."""
        permit = self.permits.get(request.request_id)
        if permit is not None:
            permit.resumed_tokens = hit_tokens
            self.keeper.demote(self._own(self.checkpoints.stale(request, hit_tokens), permit))

    def note_end(self, request: Request) -> None:
        permit = self.permits.get(request.request_id)
        if permit is not None and permit.payer is not None and permit.pins is None:
            self.checkpoints.note_turn(request, permit.resumed_tokens)

    def blocks_under(self, hashes: Sequence[BlockHash]) -> set[int]:
        """The cached blocks with these keys, in every group of layers."""
        return {
            block.block_id
            for group_id in range(len(self._managers))
            for block_hash in hashes
            for block in self.get_cached_block(block_hash, [group_id]) or ()
        }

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
                if not self._may_write(request, kv_cache_group_id, (index + 1) * block_size):
                    continue
                block_hash = request.block_hashes[(index + 1) * hashes_per_block - 1]
                if self._clear_way(blocks[index], BlockHashWithGroupId(block_hash + group_suffix)):
                    offered.append(index)
                elif permit.pins is not None:
                    # Another warm-up of its partition has the block, and may yet fail.
                    self.keeper.pin(permit.pins, self.blocks_under([block_hash]))

            block_mask = [False] * (num_full_blocks - num_cached_blocks)
            kept_count = self._admit([blocks[index].block_id for index in offered], request)
            if kept_count == 0:
                return
            for index in offered[:kept_count]:
                block_mask[index - num_cached_blocks] = True
                end_token, block_id = (index + 1) * block_size, blocks[index].block_id
                self.checkpoints.note_block(request, kv_cache_group_id, end_token, block_id)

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
        is_fenced = request.request_id in self.permits
        if is_fenced and not self._wants_partial(request, block, num_tokens, kv_cache_group_id):
            if kwargs.get("replace_existing_hashes"):
                self._maybe_evict_cached_block(block)
            return None

        key = super().cache_partial_block(
            request, block, num_tokens, kv_cache_group_id, block_size, *args, **kwargs
        )
        if not is_fenced or key is None or block.block_id in self.keeper.batches:
            return key
        if self._admit([block.block_id], request) == 0:
            self._maybe_evict_cached_block(block)
            return None
        self.checkpoints.note_block(request, kv_cache_group_id, num_tokens, block.block_id)
        return key

    def move_block_hashes(self, src_block: KVCacheBlock, dst_block: KVCacheBlock) -> None:
        """A request is about to overwrite a state that it has cached, so a copy takes its place."""
        batch = self.keeper.batches.get(src_block.block_id)
        super().move_block_hashes(src_block, dst_block)
        if batch is None:
            return
        if batch.is_purged or self.keeper.admit([dst_block.block_id], batch.payer) == 0:
            self._maybe_evict_cached_block(dst_block)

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
            # The source of a copy is busy for one step. Left in the copy's place, it would then be
            # idle in the middle of a running conversation, and the first to be evicted.
            is_copied = self._is_copy(block, twin)
            if self.keeper.is_busy(twin.block_id) and not is_copied:
                return False
            self._maybe_evict_cached_block(twin)
        if block.block_hash is not None:
            # It was cached while only partly full.
            self._maybe_evict_cached_block(block)
        return True

    def _is_copy(self, block: KVCacheBlock, source: KVCacheBlock) -> bool:
        """Whether this step copies the one from the other, which is a caller's."""
        batch = self.keeper.batches.get(source.block_id)
        if batch is None or batch.payer is OPERATOR or batch.payer.allowance:
            return False
        copies = (pair for manager in self._managers for pair in manager._pending_cow_copies)
        return any(old is source and new is block for old, new in copies)

    def _wants_partial(
        self, request: Request, block: KVCacheBlock, end_token: int, group_id: int
    ) -> bool:
        """Whether to cache the block up to this token. If so, it clears the way too."""
        can_be_hit = end_token % self.checkpoints.alignment_tokens == 0
        if not (can_be_hit and self._may_write(request, group_id, end_token)):
            return False
        block_hash = request.block_hashes[end_token // self.hash_block_size - 1]
        twins = self.get_cached_block(block_hash, [group_id])
        if twins is None or twins[0] is block:
            return True
        is_longer = (twins[0].block_hash_num_tokens or 0) > end_token
        if is_longer or self.keeper.is_busy(twins[0].block_id):
            return False
        self._maybe_evict_cached_block(twins[0])
        return True

    def _may_write(self, request: Request, group_id: int, end_token: int) -> bool:
        permit = self.permits[request.request_id]
        if permit.payer_at(end_token) is None:
            return False
        if permit.pins is not None and end_token == request.num_prompt_tokens:
            # Every request continues a public prompt, so it is the very end that they need.
            return True
        return self.checkpoints.is_wanted(request, group_id, end_token)

    def _admit(self, block_ids: Sequence[int], request: Request) -> int:
        permit = self.permits[request.request_id]
        if permit.payer is None or not block_ids:
            return 0
        kept_count = self.keeper.admit(block_ids, permit.payer)
        if kept_count < len(block_ids):
            # A reserve has room for one checkpoint, and the request may still be reading its last.
            passed = self._own(self.checkpoints.passed(request, permit.resumed_tokens), permit)
            if passed:
                self.keeper.drop(passed[: len(block_ids) - kept_count])
                kept_count += self.keeper.admit(block_ids[kept_count:], permit.payer)
        if kept_count < len(block_ids):
            permit.payer = None
        if permit.pins is not None:
            self.keeper.pin(permit.pins, block_ids[:kept_count])
        return kept_count

    def _own(self, block_ids: Iterable[int], permit: WritePermit) -> list[int]:
        """Those that the permit's party pays for, which is never so of a public block."""
        if permit.payer is None or permit.pins is not None:
            return []
        return self.keeper.paid_by(permit.payer, block_ids)

    def _give_back(self, dropped: Sequence[int], unused: Sequence[int]) -> None:
        """The hash goes too: left in the free queue, its lifetime would show others' traffic."""
        self.checkpoints.forget(dropped)
        for block_id in dropped:
            self._maybe_evict_cached_block(self.blocks[block_id])
        super().free_blocks([self.blocks[block_id] for block_id in unused])
