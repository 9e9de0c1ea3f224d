"""An unknown release is judged by what it does. Each planted change keeps every signature."""

import functools
from unittest.mock import patch

import pytest
import vllm
from engine import Engine, config_of
from tiered import TieredEngine
from vllm.config import KVEventsConfig
from vllm.distributed.kv_events import EventPublisherFactory, NullEventPublisher
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.block_pool import BlockPool
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.kv_offload.cpu.manager import CPUOffloadingManager
from vllm.v1.request import Request

from kvfence_cache.refusal import CannotFence


@pytest.fixture(autouse=True)
def unknown_release():
    with patch.object(vllm, "__version__", "0.99.0"):
        yield


@pytest.mark.parametrize(
    ("kinds", "is_async"),
    [
        (("full",), False),
        (("full", "window", "ring"), True),
        (("full", "chunk"), True),
        (("wide", "draft"), True),
        (("full", "mamba"), False),
        (("full", "kda"), True),
    ],
)
def test_a_sound_release_starts_with_an_untouched_cache(kinds, is_async):
    engine = Engine(kinds, is_async=is_async)
    assert engine.pool.get_num_free_blocks() == 256
    assert engine.scheduler.current_step == 0
    assert engine.control("openings") == {"pinnedTokens": {}}
    config = engine.scheduler.vllm_config
    assert (config.model_config.max_model_len, config.cache_config.num_gpu_blocks) == (512, 257)


def test_the_scratch_scheduler_publishes_no_events():
    events = KVEventsConfig(enable_kv_cache_events=True)
    with (
        patch.object(config_of(512, 128), "kv_events_config", events),
        patch.object(EventPublisherFactory, "create", return_value=NullEventPublisher()) as create,
    ):
        engine = Engine()
    assert [call.args[0] for call in create.call_args_list].count(events) == 1
    assert engine.scheduler.kv_cache_manager.take_events() == []


def test_nothing_is_claimed_of_a_tier_that_the_self_test_has_not_tried():
    status = TieredEngine().control("status")
    assert status["hasExternalTier"]
    assert "tier" in status


def test_a_tier_whose_manager_has_a_new_parameter_is_refused():
    with (
        patch.object(CPUOffloadingManager, "lookup", lambda self, key, req_context, hint: None),
        pytest.raises(CannotFence, match="lookup has gained `hint`"),
    ):
        TieredEngine()


def ignore_the_salt(original, request, *args):
    salt, request.cache_salt = request.cache_salt, None
    keys = original(request, *args)
    request.cache_salt = salt
    return keys


def chain_from_the_last_key(original, request):
    """As if the hasher were no longer read from the request each time."""
    request.__dict__.setdefault("first_hasher", request._block_hasher)
    request.block_hashes.extend(request.first_hasher(request))


def ignore_the_mask(original, pool, request, blocks, start, end, size, group, mask=None, **more):
    original(pool, request, blocks, start, end, size, group, None, **more)


def cache_on_free(original, manager, request):
    blocks = manager.get_blocks(request.request_id).blocks[0]
    for block, key in zip(blocks, request.block_hashes, strict=False):
        if block.block_hash is None:
            key = kv_cache_utils.make_block_hash_with_group_id(key, 0)
            manager.block_pool._insert_block_hash(key, block, num_tokens=16)
    original(manager, request)


def evict_under_pressure(original, pool, count):
    if pool.get_num_free_blocks() < pool.num_gpu_blocks // 4:
        pool.evict_blocks({block.block_id for block in pool.blocks if block.ref_cnt == 1})
    return original(pool, count)


def keep_the_key(original, pool, block):
    return False


def touch_twice(original, pool, blocks):
    original(pool, blocks)
    original(pool, blocks)


def free_elsewhere(original, scheduler, request, *args, **kwargs):
    with patch.object(scheduler, "_free_blocks", Scheduler._free_blocks.__get__(scheduler)):
        return original(scheduler, request, *args, **kwargs)


def cache_only_warmups(original, manager, request, *args, **kwargs):
    return original(
        manager, request, *args, **{**kwargs, "delay_cache_blocks": request.max_tokens > 1}
    )


def fail(original, *args, **kwargs):
    raise AttributeError("gone")


@pytest.mark.parametrize(
    ("owner", "name", "change", "promise"),
    [
        (kv_cache_utils, "generate_block_hash_extra_keys", ignore_the_salt, "a stranger hits only"),
        (Request, "update_block_hashes", chain_from_the_last_key, "a stranger hits only"),
        (BlockPool, "cache_full_blocks", ignore_the_mask, "nothing is cached past the keeper"),
        (KVCacheManager, "free", cache_on_free, "nothing is cached past the keeper"),
        (BlockPool, "get_new_blocks", evict_under_pressure, "a flood evicts no neighbour"),
        (BlockPool, "_maybe_evict_cached_block", keep_the_key, "nothing is cached past the keeper"),
        (BlockPool, "touch", touch_twice, "block counts balance"),
        (Scheduler, "_free_request", free_elsewhere, "block counts balance"),
        (KVCacheManager, "allocate_slots", cache_only_warmups, "an owner hits its own prompt"),
        (Scheduler, "update_from_output", fail, "a public prompt is shared: AttributeError"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_change_is_refused_by_the_promise_that_it_breaks(owner, name, change, promise):
    original = getattr(owner, name)

    @functools.wraps(original)
    def changed(*args, **kwargs):
        return change(original, *args, **kwargs)

    with patch.object(owner, name, changed), pytest.raises(CannotFence, match=promise):
        Engine()
