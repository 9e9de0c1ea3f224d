"""The kinds of cache layer that the plugin can fence, and what each holds of a conversation."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from vllm.v1.core.kv_cache_coordinator import KVCacheCoordinator

from kvfence_cache.refusal import CannotFence


class Kind(Enum):
    FULL = auto()
    """Needs every earlier token. Latent and sparse attention are cached this way too."""
    WINDOW = auto()
    DRAFT_WINDOW = auto()
    CHUNK = auto()
    STATE = auto()
    SCRATCH = auto()
    """Caches nothing, so its blocks last only as long as their request."""


KINDS = {
    "FullAttentionManager": Kind.FULL,
    "SinkFullAttentionManager": Kind.FULL,
    "RSWAManager": Kind.FULL,
    "SlidingWindowManager": Kind.WINDOW,
    "DFlashSlidingWindowManager": Kind.DRAFT_WINDOW,
    "ChunkedLocalAttentionManager": Kind.CHUNK,
    "MambaManager": Kind.STATE,
    "CircularBufferManager": Kind.SCRATCH,
}
"""By the exact class of vLLM's manager, since a subclass may keep blocks somewhere else."""


@dataclass(frozen=True)
class LayerGroup:
    """Layers whose blocks vLLM allocates together."""

    kind: Kind
    manager: Any
    """vLLM's, whose class depends on the kind."""

    @property
    def block_tokens(self) -> int:
        return int(self.manager.block_size)

    @property
    def checkpoint_blocks(self) -> int | None:
        """The most that it needs to resume after a prompt. None if that grows with the prompt."""
        if self.kind is Kind.FULL:
            return None
        if self.kind is Kind.STATE:
            return 1
        if self.kind is Kind.CHUNK:
            return math.ceil(int(self.manager.attention_chunk_size) / self.block_tokens)
        window_blocks = math.ceil(self.manager.num_retained_tokens / self.block_tokens)
        # A prompt that ends on a boundary is continued from there, but repeated from the last one.
        step_blocks = math.ceil(self.manager.cache_hit_alignment_tokens / self.block_tokens)
        return int(window_blocks + min(window_blocks, step_blocks))

    def horizon(self, token: int) -> int:
        """To resume at this token, it needs no block that ends at or before the one returned."""
        return max(0, int(self.manager.get_num_skipped_tokens(token)))


def cached_groups(coordinator: KVCacheCoordinator) -> dict[int, LayerGroup]:
    """The groups that leave blocks in the cache, by vLLM's id for them."""
    return {
        manager.kv_cache_group_id: LayerGroup(KINDS[type(manager).__name__], manager)
        for manager in coordinator.single_type_managers
        if manager.prefix_cacheable(manager.manager_config)
    }


def check_layers(coordinator: KVCacheCoordinator) -> None:
    for name in (type(manager).__name__ for manager in coordinator.single_type_managers):
        if name not in KINDS:
            raise CannotFence(f"its model or settings need vLLM's {name}")
    if not cached_groups(coordinator):
        raise CannotFence("its model has no KV cache")
    waits_for_copies = hasattr(coordinator.block_pool, "_unmaterialized_block_ids")
    if coordinator.enable_partial_hash_hits and not waits_for_copies:
        # Such a hit copies a block, and vLLM 0.35 may do that in the step that first computes it.
        # The copy would then hold what the block's last user left there.
        raise CannotFence(
            "it takes cache hits that end inside a block, as Mamba layers do with "
            "--prefix-match-unit or decode context parallelism. That needs vLLM 0.36"
        )
