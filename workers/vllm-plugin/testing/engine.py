"""Drives vLLM's real scheduler with no model. The only stand-in is each sampled token."""

import functools
import json
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

os.environ.update(
    VLLM_TARGET_DEVICE="cpu",
    VLLM_PLUGINS="kvfence",
    VLLM_LOGGING_LEVEL="ERROR",
    VLLM_NO_USAGE_STATS="1",
    HF_HUB_OFFLINE="1",
)

import torch
from vllm.config import CacheConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.platforms import current_platform
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as layers
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.block_pool import BlockPool
from vllm.v1.core.kv_cache_utils import (
    init_none_hash,
    resolve_kv_cache_block_sizes,
)
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.structured_output import StructuredOutputManager

from kvfence_cache.actions import answer
from kvfence_vllm.driver import Driver
from kvfence_vllm.scheduler import FencedScheduler

BLOCK = 16
WINDOW = 48
CHUNK = 64
HITS_INSIDE_BLOCKS = hasattr(BlockPool, "is_block_unmaterialized")
"""Whether this release takes such hits safely."""
WARMUP = "the warm-up"
ENVIRONMENT = {"KVFENCE_KEPT_SHARE": "0.25"}
"""What the tests' pools are sized for. An empty value gives the plugin's default."""
MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "num_attention_heads": 1,
    "num_hidden_layers": 1,
    "max_position_embeddings": 65536,
    "vocab_size": 65536,
}

init_none_hash(sha256)


@functools.cache
def config_of(max_tokens, step_tokens):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(MODEL))
        model = ModelConfig(folder, skip_tokenizer_init=True, max_model_len=max_tokens)
        scheduler = SchedulerConfig(
            max_model_len=max_tokens,
            max_num_batched_tokens=step_tokens,
            max_num_seqs=min(256, step_tokens),
            is_encoder_decoder=False,
            enable_chunked_prefill=True,
        )
        # The platform's checks are about kernels, and none runs here.
        with patch.object(type(current_platform), "check_and_update_config"):
            cache = CacheConfig(block_size=BLOCK, enable_prefix_caching=True)
            return VllmConfig(model_config=model, cache_config=cache, scheduler_config=scheduler)


def group_of(kind, block_tokens):
    mamba = functools.partial(managers.MambaManager.config, enable_prefix_caching=True)
    manager = {
        "full": managers.FullAttentionManager.config(),
        "wide": managers.FullAttentionManager.config(),
        "sink": managers.SinkFullAttentionManager.config(sink_len=block_tokens),
        "reference": managers.RSWAManager.config(rswa_window=BLOCK),
        "window": managers.SlidingWindowManager.config(sliding_window=WINDOW),
        "draft": managers.DFlashSlidingWindowManager.config(
            sliding_window=WINDOW, max_in_flight_steps=2
        ),
        "chunk": managers.ChunkedLocalAttentionManager.config(attention_chunk_size=CHUNK),
        "ring": managers.CircularBufferManager.config(),
        "mamba": mamba(),
        # Its kernel saves a state in the middle of a step.
        "kda": mamba(num_prefill_checkpoint_blocks=1, prefill_checkpoint_alignment=BLOCK),
    }[kind]
    if kind == "wide":
        block_tokens *= 2
    if manager.manager_cls is managers.MambaManager:
        spec = layers.MambaSpec(block_size=block_tokens, shapes=((1,),), dtypes=(torch.float32,))
    else:
        spec = layers.AttentionSpec(
            block_size=block_tokens, num_kv_heads=1, head_size=1, dtype=torch.float32
        )
    return layers.KVCacheGroup({kind: spec}, manager, block_tokens, dcp_sharded=kind == "full")


def owner(tenant, cap_tokens=10**9, user=None, **fields):
    accounts = [{"id": name, "capTokens": cap_tokens} for name in filter(None, [tenant, user])]
    return {"party": user or tenant, "accounts": accounts, "purgeTags": [tenant], **fields}


class Engine(Driver):
    def __init__(
        self,
        kinds=("full",),
        *,
        is_fenced=True,
        is_async=False,
        pool_blocks=256,
        block_tokens=BLOCK,
        max_tokens=512,
        step_tokens=128,
        environment=None,
        context_ranks=1,
        groups=None,
        hash_tokens=BLOCK,
    ):
        """`groups` are used as they are, in place of `kinds`."""
        groups = groups or [group_of(kind, block_tokens) for kind in kinds]
        config = config_of(max_tokens, step_tokens)
        config.scheduler_config.async_scheduling = is_async
        config.cache_config.num_gpu_blocks = pool_blocks + 1
        config.cache_config.block_size = min(
            group.block_size for group in groups if group.prefix_cacheable
        )
        config.parallel_config.decode_context_parallel_size = context_ranks
        cache = layers.KVCacheConfig(
            num_blocks=pool_blocks + 1,
            kv_cache_tensors=[],
            kv_cache_groups=groups,
            prefix_cache_retention_interval=config.cache_config.prefix_cache_retention_interval,
        )

        config = self.configure(config, cache)
        self.now_s = 0.0
        stock = AsyncScheduler if is_async else Scheduler
        with (
            patch.dict(os.environ, {**ENVIRONMENT, **(environment or {})}),
            patch.object(FencedScheduler, "now_s", lambda: self.now_s),
        ):
            scheduler = (FencedScheduler if is_fenced else stock)(
                vllm_config=config,
                kv_cache_config=cache,
                structured_output_manager=StructuredOutputManager(config),
                block_size=resolve_kv_cache_block_sizes(cache, config)[0],
                hash_block_size=hash_tokens,
            )
        self.is_fenced = is_fenced
        super().__init__(scheduler)

    def configure(self, config, cache):
        """For an engine with a connector, as is `worker_report`."""
        return config

    def add(self, domain, *args, **fields):
        request = super().add(domain, *args, **fields)
        request.domain = domain
        return request

    def warm(self, partition, prompt, name="opening", ttl_ms=10**9):
        warmup = {"opening": name, "ttlMs": ttl_ms}
        return self.ask(WARMUP, prompt, {"partition": partition, "warmup": warmup})

    def preempt_all(self):
        """As the scheduler does when it is short of blocks."""
        while self.scheduler.running:
            self.scheduler._preempt_request(self.scheduler.running.pop(), self.now_s)

    def control(self, action, **body):
        if not self.is_fenced:
            return {}
        return answer(self.scheduler.fence, action, json.dumps(body).encode())

    def live(self):
        return self.scheduler.requests.values()
