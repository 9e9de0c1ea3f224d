"""Refuses, at start and by name, an SGLang or a setting that the plugin cannot fence."""

import inspect
import pkgutil

from sglang.srt.environ import envs
from sglang.srt.mem_cache.registry import TreeCacheBuildContext
from sglang.srt.runtime_context import (
    get_disagg,
    get_exec,
    get_memory,
    get_parallel,
    get_serving,
    get_spec,
)

from kvfence_cache.refusal import CannotFence

METHODS = {
    "mem_cache.unified_radix_cache:UnifiedRadixCache": {
        "match_prefix": "params",
        "lock": "node_id",
        "unlock": "lock",
        "prefix_device_indices": "req",
        "checkpoint": "req up_to",
        "claim_kv_row": "req",
        "on_release": "req checkpointed",
        "full_protected_size": "",
        "path_token_lens": "nodes",
        "dfs_weight_order": "node_handles",
        "reset": "",
    },
    "managers.scheduler:Scheduler": {
        "handle_rpc_request": "recv_req",
        "_poll_timeout_aborts": "",
        "init_grammar_manager": "",
    },
    "constrained.grammar_manager:GrammarManager": {"process_req_with_grammar": "req"},
    "constrained.base_grammar_backend:BaseGrammarBackend": {
        "get_request_grammar_key": "key",
        "get_cached_or_future_value": "key require_reasoning",
        "set_cache": "key value",
        "_charge_bytes": "key value",
    },
}
"""Each method that the plugin overrides or calls, and the parameters that it must begin with."""

FENCEABLE_GRAMMAR_BACKENDS = (None, "xgrammar", "llguidance", "none")


def check_internals() -> None:
    for path, methods in METHODS.items():
        owner = pkgutil.resolve_name(f"sglang.srt.{path}")
        for name, parameters in methods.items():
            method = getattr(owner, name, None)
            expected = ["self", *parameters.split()]
            found = list(inspect.signature(method).parameters) if method else []
            if found[: len(expected)] != expected:
                raise CannotFence(f"SGLang's {owner.__name__}.{name} is missing or has changed")


def check_config(context: TreeCacheBuildContext) -> None:
    if context.is_hybrid_ssm:
        raise CannotFence("its model has Mamba layers, whose states the plugin cannot keep")
    if context.is_hybrid_swa:
        raise CannotFence(
            "its window layers have a pool of their own. Set --disable-hybrid-swa-memory"
        )
    for reason, flags in _unfenceable_flags(context).items():
        for flag, is_set in flags.items():
            if is_set:
                raise CannotFence(f"with {flag}, {reason}")


def _unfenceable_flags(context: TreeCacheBuildContext) -> dict[str, dict[str, object]]:
    memory, parallel, serving = get_memory(), get_parallel(), get_serving()
    grammar_backend = get_exec().kernel.grammar_backend
    return {
        "there is no prefix cache": {"--disable-radix-cache": context.disable_radix_cache},
        "KV would be kept where no budget or purge reaches": {
            "--enable-hierarchical-cache": context.enable_hierarchical_cache,
            "--enable-lmcache": memory.enable_lmcache,
            "--enable-flexkv": memory.enable_flexkv,
            "--enable-unified-cache-external-linker": memory.enable_unified_cache_external_linker,
            "--enable-hisparse": memory.enable_hisparse,
            "--enable-session-radix-cache": memory.enable_session_radix_cache,
            "--enable-streaming-session": serving.enable_streaming_session,
        },
        "KV is laid out or scheduled in a way that the plugin does not follow": {
            "--disaggregation-mode": get_disagg().disaggregation_mode != "null",
            "--enable-pd-role-switch": get_disagg().enable_pd_role_switch,
            "--pp-size": parallel.pp_size > 1,
            "--dcp-size": parallel.dcp_size > 1,
            "--cp-kv-layout": parallel.cp_kv_layout,
            "--enable-kv-cache-sharding": parallel.enable_kv_cache_sharding,
            "--enable-unified-memory": memory.enable_unified_memory,
            "--elastic-ep-backend": get_exec().moe.elastic_ep_backend,
            "--speculative-algorithm": get_spec().speculative_algorithm,
            "--dllm-algorithm": get_exec().dllm.dllm_algorithm,
        },
        "one caller's text would speed up another's": {
            "--tokenizer-backend fastokens": serving.tokenizer_backend == "fastokens",
            f"--grammar-backend {grammar_backend}": (
                grammar_backend not in FENCEABLE_GRAMMAR_BACKENDS
            ),
        },
        "the gateway cannot reach the plugin": {
            "SGLANG_RUST_SERVER": envs.SGLANG_RUST_SERVER.get(),
            "--grpc-mode": serving.grpc_mode,
        },
    }
