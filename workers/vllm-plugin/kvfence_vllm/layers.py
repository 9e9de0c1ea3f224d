"""The kinds of cache layer that the plugin can fence."""

from vllm.v1.core.kv_cache_coordinator import KVCacheCoordinator

from kvfence_cache.refusal import CannotFence

FENCEABLE_MANAGERS = {"FullAttentionManager", "SlidingWindowManager", "MambaManager"}


def check_layers(coordinator: KVCacheCoordinator) -> None:
    managers = coordinator.single_type_managers
    if not managers:
        raise CannotFence("its model has no KV cache")
    for name in (type(manager).__name__ for manager in managers):
        if name not in FENCEABLE_MANAGERS:
            raise CannotFence(f"its model or settings need vLLM's {name}")
    if coordinator.enable_partial_hash_hits:
        # Such a hit copies a block, and vLLM may do that in the step that first computes it.
        # The copy would then hold what the block's last user left there.
        raise CannotFence("it takes cache hits that end inside a block. Unset --prefix-match-unit")
