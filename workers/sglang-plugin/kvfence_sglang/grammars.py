"""Replaces the grammar caches that SGLang shares among all callers with one for each domain."""

import functools
import importlib
from typing import Any

from sglang.srt.managers.req import Req
from sglang.srt.managers.scheduler import Scheduler

from kvfence_cache.grammar_cache import MIN_ENTRY_BYTES, GrammarCache, Holder
from kvfence_cache.memos import close_xgrammar_cache, unmemoize
from kvfence_sglang.terms import has_terms, terms_of

TOOL_SCHEMA_MODULES = (
    "sglang.srt.constrained.inkling2_grammar",
    "sglang.srt.function_call.glm4_moe_detector",
    "sglang.srt.function_call.qwen4_detector",
    "sglang.srt.function_call.response_template_structural_tag",
)


class _HeldKey(tuple[str, ...]):
    """SGLang's key for a grammar. It carries the holder from the lookup to the compiled result."""

    holder: Holder | None


def fence_grammars(idle_ttl_s: float) -> None:
    """Call it once in a scheduler's process, before the scheduler makes its grammar manager."""
    close_xgrammar_cache()
    forget_tool_schemas()
    init_manager = Scheduler.init_grammar_manager

    @functools.wraps(init_manager)
    def init_fenced_manager(scheduler: Any) -> None:
        init_manager(scheduler)
        manager = scheduler.grammar_manager
        if manager.grammar_backend is not None:
            # Tensor-parallel ranks hang unless they all hit or all miss, so they share a clock.
            capacity_bytes = manager.grammar_backend.DEFAULT_CACHE_LIMIT_BYTES
            cache = GrammarCache(capacity_bytes, idle_ttl_s, lambda: scheduler.tree_cache.now_s)
            _fence_manager(manager, cache)

    Scheduler.init_grammar_manager = init_fenced_manager


def forget_tool_schemas() -> None:
    """Some tool parsers remember which parameters' schemas and patterns they have checked."""
    for name in TOOL_SCHEMA_MODULES:
        unmemoize(importlib.import_module(name))


def holder_of(request: Req) -> Holder | None:
    """Without terms, its salt may be the one that all readers of a public prompt share."""
    if not has_terms(request):
        return None
    return Holder.of(request._user_cache_salt, terms_of(request).owner)


def _fence_manager(manager: Any, cache: GrammarCache) -> None:
    """The backend's own cache is never filled, so each lookup that reaches it compiles afresh."""
    backend = manager.grammar_backend
    process, key_of = manager.process_req_with_grammar, backend.get_request_grammar_key
    compile_afresh = backend.get_cached_or_future_value
    current: list[Req] = []

    def process_for_holder(request: Req) -> Any:
        current.append(request)
        try:
            return process(request)
        finally:
            current.clear()

    def held_key_of(*args: Any, **kwargs: Any) -> _HeldKey:
        key = _HeldKey(key_of(*args, **kwargs))
        key.holder = holder_of(current[0])
        return key

    def look_up(key: _HeldKey, require_reasoning: bool) -> Any:
        kept: Any = key.holder and cache.get(key.holder, key)
        if kept is None:
            return compile_afresh(key, require_reasoning)
        grammar = kept.copy()
        grammar.maybe_init_reasoning(require_reasoning)
        return grammar, True

    def keep(key: _HeldKey, grammar: Any) -> None:
        if key.holder is not None:
            size_bytes = max(MIN_ENTRY_BYTES, backend._charge_bytes(key, grammar))
            cache.put(key.holder, key, grammar, size_bytes)

    manager.process_req_with_grammar = process_for_holder
    backend.get_request_grammar_key = held_key_of
    backend.get_cached_or_future_value = look_up
    backend.set_cache = keep
