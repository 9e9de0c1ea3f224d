"""The entry point that SGLang calls in each of its processes, before it has read its flags."""

import functools
import os
from typing import Any

from sglang.srt.managers.tokenizer_control_mixin import TokenizerControlMixin
from sglang.srt.mem_cache.registry import TreeCacheBuildContext, register_radix_cache_backend
from sglang.srt.runtime_context import get_memory

from kvfence_cache.settings import read_settings

BACKEND = "kvfence"


def install() -> None:
    """Nothing is fenced, or even imported, unless `--radix-cache-backend` names the plugin."""
    init_communicators = TokenizerControlMixin.init_communicators

    @functools.wraps(init_communicators)
    def init_with_fence(tokenizer_manager: Any) -> None:
        init_communicators(tokenizer_manager)
        if get_memory().radix_cache_backend == BACKEND:
            from kvfence_sglang.frontend import fence_frontend

            fence_frontend(tokenizer_manager)

    TokenizerControlMixin.init_communicators = init_with_fence
    # SGLang only logs a plugin's failure. With this last, such a failure makes it refuse the flag.
    register_radix_cache_backend(BACKEND, _build_cache)


def _build_cache(context: TreeCacheBuildContext) -> Any:
    from kvfence_sglang import checks

    checks.check_config(context)
    checks.check_internals()

    from kvfence_sglang.cache import FencedCache
    from kvfence_sglang.scheduler import fence_scheduler
    from kvfence_sglang.self_test import run_self_test

    settings = read_settings(os.environ)
    cache = FencedCache.build(context, settings)
    run_self_test(cache)
    fence_scheduler(settings)
    return cache
