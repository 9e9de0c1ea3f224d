"""Keeps the tier's checkpoints of window and Mamba layers independent of the GPU's load."""

from collections.abc import Sequence
from typing import Any

from vllm.v1.core.kv_cache_utils import KVCacheBlock
from vllm.v1.core.single_type_kv_cache_manager import MambaManager
from vllm.v1.request import Request


def hand_over_refused_states(coordinator: Any) -> None:
    """vLLM offers the tier only those Mamba states that the GPU has cached. This adds the rest."""
    pool = coordinator.block_pool
    managers = {
        manager.kv_cache_group_id: manager
        for manager in coordinator.single_type_managers
        if isinstance(manager, MambaManager)
    }

    def offer(request: Request, group_id: int, block: KVCacheBlock, end_token: int) -> None:
        if group_id in managers and not block.is_null and block.block_hash is None:
            entry = (request.request_id, group_id, block, end_token)
            managers[group_id]._pending_boundary_state_offloads.append(entry)

    def cache_full_blocks(
        request: Request,
        blocks: Sequence[KVCacheBlock],
        num_cached_blocks: int,
        num_full_blocks: int,
        block_size: int,
        kv_cache_group_id: int,
        block_mask: list[bool] | None = None,
        **options: Any,
    ) -> None:
        span = (num_cached_blocks, num_full_blocks, block_size, kv_cache_group_id)
        type(pool).cache_full_blocks(pool, request, blocks, *span, block_mask, **options)
        for index in range(num_cached_blocks, num_full_blocks):
            if block_mask is None or block_mask[index - num_cached_blocks]:
                offer(request, kv_cache_group_id, blocks[index], (index + 1) * block_size)

    def cache_partial_block(
        request: Request,
        block: KVCacheBlock,
        num_tokens: int,
        kv_cache_group_id: int,
        block_size: int,
        **options: Any,
    ) -> Any:
        """Some kernels write a checkpoint in the middle of a step, and it is cached this way."""
        span = (num_tokens, kv_cache_group_id, block_size)
        key = type(pool).cache_partial_block(pool, request, block, *span, **options)
        if num_tokens % block_size == 0:
            offer(request, kv_cache_group_id, block, num_tokens)
        return key

    if managers:
        pool.cache_full_blocks = cache_full_blocks
        pool.cache_partial_block = cache_partial_block


def ignore_forks_after_preemption(offloader: Any) -> None:
    """vLLM would take the place where a request was preempted for a fork, and keep a checkpoint."""
    note_fork = offloader._maybe_register_shared_prefix_junction

    def note_real_fork(req_status: Any, *args: Any, **kwargs: Any) -> None:
        if req_status.req.num_preemptions == 0:
            note_fork(req_status, *args, **kwargs)

    offloader._maybe_register_shared_prefix_junction = note_real_fork
