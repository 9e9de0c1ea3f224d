"""A small second scheduler, with the server's own kinds of layer, that reaches nothing outside."""

import copy
import dataclasses
import math
from typing import TYPE_CHECKING, Any

from vllm.config import VllmConfig
from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1.core.kv_cache_utils import init_none_hash

if TYPE_CHECKING:
    from kvfence_vllm.scheduler import FencedScheduler

REQUEST_BLOCKS = 12
"""The longest request, in the scheduler's blocks."""
POOL_REQUESTS = 16
"""How many such requests the pool holds."""
FLOOD_REQUESTS = 3 * POOL_REQUESTS
SPARE_BLOCKS_PER_GROUP = 4
"""For a drafter's tokens, and for states that are not yet cached."""

COPIED_SECTIONS = (
    "model_config",
    "cache_config",
    "scheduler_config",
    "parallel_config",
    "speculative_config",
    "attention_config",
    "mamba_config",
    "device_config",
)
"""The rest take their defaults, so that no connector or publisher starts, even one that is new."""


def scratch_scheduler(real: "FencedScheduler") -> "FencedScheduler":
    max_tokens = REQUEST_BLOCKS * real.block_size
    request_blocks = sum(
        math.ceil(max_tokens / manager.block_size) + SPARE_BLOCKS_PER_GROUP
        for manager in real.kv_cache_manager.coordinator.single_type_managers
    )
    pool_blocks = POOL_REQUESTS * request_blocks

    config = _detached(real.vllm_config)
    config.model_config.max_model_len = max_tokens
    config.cache_config.num_gpu_blocks = pool_blocks
    config.parallel_config.pipeline_parallel_size = 1
    config.parallel_config.data_parallel_size = 1
    config.scheduler_config.max_num_seqs = FLOOD_REQUESTS
    # It would wait for the other data-parallel ranks.
    config.scheduler_config.enable_prefill_hold = False
    # vLLM does this again once its scheduler is built, before it hashes any request.
    init_none_hash(get_hash_fn_by_name(config.cache_config.prefix_caching_hash_algo))
    return type(real)(
        vllm_config=config,
        kv_cache_config=dataclasses.replace(real.kv_cache_config, num_blocks=pool_blocks),
        structured_output_manager=real.structured_output_manager,
        block_size=real.block_size,
        hash_block_size=real.kv_cache_manager.block_pool.hash_block_size,
        is_scratch=True,
    )


def _detached(real: VllmConfig) -> Any:
    """Copied rather than built, since building a config looks up the model and the device again."""
    config = copy.copy(real)
    for field in dataclasses.fields(config):
        section = getattr(real, field.name)
        if field.name in COPIED_SECTIONS:
            setattr(config, field.name, copy.copy(section))
        elif field.default is None:
            setattr(config, field.name, None)
        elif dataclasses.is_dataclass(section) and not isinstance(section, type):
            setattr(config, field.name, type(section)())
    return config
