"""The entry point that vLLM calls in each of its processes."""

import functools
import os
import time

from kvfence_cache.settings import read_settings
from kvfence_vllm import control


@functools.cache
def install() -> None:
    """vLLM may call it more than once."""
    # vLLM imports this module while it is still importing its own.
    from vllm import envs

    from kvfence_cache.grammar_cache import GrammarCache
    from kvfence_cache.word_cache import close_word_cache
    from kvfence_vllm import checks
    from kvfence_vllm.adapters import watch_loads
    from kvfence_vllm.grammars import fence_grammars

    checks.check_internals()
    control.install()
    watch_loads()
    # None lets vLLM choose.
    if envs.VLLM_USE_RUST_FRONTEND is not False:
        from kvfence_vllm import carried_calls, rust_frontend

        carried_calls.install()
        rust_frontend.install()
    close_word_cache()
    capacity_bytes = envs.VLLM_XGRAMMAR_CACHE_MB * 1024 * 1024
    idle_ttl_s = read_settings(os.environ).idle_ttl_s
    fence_grammars(GrammarCache(capacity_bytes, idle_ttl_s, time.monotonic))
