"""Refuses, at start and by name, a vLLM or a setting that the plugin cannot fence."""

import inspect
from typing import Any

from vllm import envs
from vllm.config import VllmConfig
from vllm.v1.core.block_pool import BlockPool
from vllm.v1.core.kv_cache_coordinator import KVCacheCoordinator
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core_client import AsyncMPClient
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.backend_outlines import OutlinesBackend

from kvfence_cache.refusal import CannotFence

METHODS: dict[type, dict[str, str]] = {
    BlockPool: {
        "cache_full_blocks": "request blocks num_cached_blocks num_full_blocks block_size "
        "kv_cache_group_id block_mask",
        "cache_partial_block": "request block num_tokens kv_cache_group_id block_size",
        "touch": "blocks",
        "free_blocks": "ordered_blocks",
        "get_cached_block": "block_hash kv_cache_group_ids",
        "get_usage": "",
        "reset_prefix_cache": "",
        "_maybe_evict_cached_block": "block",
        "_remove_cached_block_hashes": "block",
        "_insert_block_hash": "",
        "move_block_hashes": "src_block dst_block",
    },
    Scheduler: {
        "add_request": "request",
        "_free_blocks": "request",
        "_get_local_prefix_cache_hit": "request",
        "_preempt_request": "request",
        "_mamba_block_aligned_split": "request num_new_tokens num_new_local_computed_tokens "
        "num_external_computed_tokens",
    },
    KVCacheManager: {"cache_blocks": "request num_computed_tokens"},
    KVCacheCoordinator: {"find_longest_cache_hit": "block_hashes max_cache_hit_length"},
    AsyncMPClient: {"_call_utility_async": "method args engine"},
    Request: {"update_block_hashes": ""},
    StructuredOutputManager: {"_create_grammar": "request"},
    OutlinesBackend: {"_compile_index": "regex_string"},
}
"""Each method that the plugin overrides or calls, and the parameters that it must begin with."""


CACHING_METHODS = {"cache_full_blocks", "cache_partial_block", "move_block_hashes"}
"""The pool's ways to cache a block, which the plugin knows."""


def check_internals() -> None:
    for owner, methods in METHODS.items():
        for name, parameters in methods.items():
            expected = parameters.split()
            method = getattr(owner, name, None)
            if method is None or _parameters_of(method)[: len(expected)] != expected:
                raise CannotFence(f"vLLM's {owner.__name__}.{name} is missing or has changed")
    if "_block_hasher" not in _names_in(Request.update_block_hashes):
        raise CannotFence("vLLM's Request._block_hasher is missing")
    for name, method in inspect.getmembers(BlockPool, inspect.isfunction):
        if "_insert_block_hash" in _names_in(method) and name not in CACHING_METHODS:
            raise CannotFence(f"vLLM's BlockPool.{name} is a new way to cache a block")


def check_overrides(ours: type, theirs: type) -> None:
    """A new parameter of vLLM's that we do not pass on would fail some later request."""
    for name, override in inspect.getmembers(ours, inspect.isfunction):
        original = getattr(theirs, name, None)
        if not inspect.isfunction(original) or inspect.getfullargspec(override).varkw:
            continue
        for parameter in _parameters_of(original):
            if parameter not in _parameters_of(override):
                raise CannotFence(f"vLLM's {theirs.__name__}.{name} has gained `{parameter}`")


def _names_in(method: Any) -> tuple[str, ...]:
    return tuple(inspect.unwrap(method).__code__.co_names)


def _parameters_of(method: Any) -> list[str]:
    return [name for name in inspect.signature(method).parameters if name != "self"]


def check_config(config: VllmConfig, allowed_plugins: list[str] | None) -> None:
    if "kvfence" not in (allowed_plugins or []):
        raise CannotFence("VLLM_PLUGINS must list kvfence, or the gateway cannot reach the plugin")
    if not config.cache_config.enable_prefix_caching:
        raise CannotFence("it needs --enable-prefix-caching")
    algorithm = config.cache_config.prefix_caching_hash_algo
    if not algorithm.startswith("sha256"):
        raise CannotFence(
            f"with --prefix-caching-hash-algo {algorithm}, two domains' keys could be made to "
            "collide. Use sha256"
        )
    if config.model_config.is_diffusion:
        raise CannotFence("diffusion models need a scheduler of their own")
    if _drafts_from_other_requests(config.speculative_config):
        raise CannotFence(
            "suffix decoding would speed up one caller's reply with another's. Set "
            "suffix_decoding_max_cached_requests to 0 in --speculative-config"
        )
    if envs.VLLM_USE_FASTOKENS:
        raise CannotFence("fastokens keeps every caller's words. Unset VLLM_USE_FASTOKENS")


def _drafts_from_other_requests(speculation: Any) -> bool:
    return bool(
        speculation is not None
        and speculation.method == "suffix"
        and speculation.suffix_decoding_max_cached_requests != 0
        and getattr(speculation, "suffix_decoding_corpus_tokens", None) != 0
    )
