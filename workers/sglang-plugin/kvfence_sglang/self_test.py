"""Judges this release of SGLang at start, by taking requests through its cache without a model."""

import json
from array import array
from typing import Any

import torch
from sglang.srt.managers.req import Req
from sglang.srt.managers.req_types import FINISH_LENGTH
from sglang.srt.mem_cache.base_prefix_cache import EvictParams
from sglang.srt.mem_cache.common import release_kv_cache
from sglang.srt.sampling.sampling_params import SamplingParams

from kvfence_cache.base_fence import PROBE_ACCOUNT
from kvfence_cache.messages import TERMS_FIELD, Purge
from kvfence_cache.refusal import CannotFence
from kvfence_sglang.cache import FencedCache

WARMUP_TERMS = {"partition": "test", "warmup": {"opening": "test", "ttlMs": 1}}


def run_self_test(cache: FencedCache) -> None:
    """The cache must be empty, and is left so."""
    try:
        outcomes = _try_promises(cache)
    except Exception as error:
        raise CannotFence(f"the self-test failed on this SGLang, with {error!r}") from error
    for promise, is_kept in outcomes.items():
        if not is_kept:
            raise CannotFence(f"the self-test could not show that {promise}")


def _try_promises(cache: FencedCache) -> dict[str, bool]:
    allocator = cache.token_to_kv_pool_allocator
    free_slots = allocator.available_size()
    block_tokens = cache.fence.sizing.block_tokens
    # SGLang always computes a prompt's last token.
    prompt = array("q", [1] * (2 * block_tokens + 1))
    outcomes = {}

    _run(cache, "operator", prompt[: block_tokens + 1], WARMUP_TERMS)
    outcomes["a public prompt is shared"] = _hit_blocks(cache, "alice", prompt) == 1
    outcomes["a stranger hits only the public part"] = _hit_blocks(cache, "bob", prompt) == 1
    cache.evict(EvictParams(num_tokens=allocator.size))
    outcomes["an owner hits after an eviction"] = _hit_blocks(cache, "alice", prompt) == 2
    cache.fence.purge(Purge(tags=("alice",), revision=1))
    outcomes["a purge frees blocks"] = _hit_blocks(cache, "alice", prompt) == 1
    outcomes.update(_try_prefix(cache, prompt))
    cache.reset()
    outcomes["no slot is lost"] = allocator.available_size() == free_slots
    return outcomes


def _try_prefix(cache: FencedCache, prompt: "array[int]") -> dict[str, bool]:
    def warm(audience: str) -> int:
        owner = {**_owner(audience), "allowance": {"id": audience, "capTokens": len(prompt)}}
        terms = {**WARMUP_TERMS, "partition": audience, "morePartitions": ["test"], "owner": owner}
        return _run(cache, audience, prompt, terms)

    first_hit = warm("first")
    return {
        "a prefix is shared": _run(cache, "reader", prompt, {"partition": "first"}) > first_hit,
        "a warm-up hits no other audience's prefix": warm("second") == first_hit,
    }


def _owner(domain: str) -> dict[str, Any]:
    account = {"id": PROBE_ACCOUNT[0], "capTokens": 0}
    return {"party": domain, "accounts": [account], "purgeTags": [domain]}


def _hit_blocks(cache: FencedCache, domain: str, prompt: "array[int]") -> int:
    hit_tokens = _run(cache, domain, prompt, {"partition": "test", "owner": _owner(domain)})
    return cache.fence.sizing.blocks_within(hit_tokens)


def _run(cache: FencedCache, salt: str, prompt: "array[int]", terms: dict[str, Any]) -> int:
    """Admits and finishes a request as the scheduler would. Returns its cached tokens."""
    sampling = SamplingParams(max_new_tokens=1, custom_params={TERMS_FIELD: json.dumps(terms)})
    request = Req("kvfence-self-test", "", prompt, sampling, cache_salt=salt)
    request.init_next_round_input(cache)
    hit_tokens: int = request.prefix_len
    request.lock = cache.lock(request.last_node)

    new_tokens = len(prompt) - hit_tokens
    new_slots = cache.token_to_kv_pool_allocator.alloc(new_tokens + -new_tokens % cache.page_size)
    slots = torch.cat([cache.prefix_device_indices(request), new_slots[:new_tokens]])
    cache.req_to_token_pool.alloc([request])
    cache.req_to_token_pool.write((request.kv.req_pool_idx, slice(len(prompt))), slots)
    request.kv.set_row_len(len(prompt))

    request.finish_outside_step(FINISH_LENGTH(length=0))
    release_kv_cache(request, cache, checkpoint=True)
    return hit_tokens
