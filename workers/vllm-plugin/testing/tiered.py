"""Adds vLLM's real offloading connector to the driven scheduler. No bytes are copied."""

import copy
from collections import deque

from engine import Engine
from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.v1 import kv_cache_interface as layers
from vllm.v1.outputs import KVConnectorOutput

BLOCK_BYTES = 2**16


class TieredEngine(Engine):
    """Each copy ends `copy_steps` steps after the one that ordered it."""

    def __init__(self, *args, tier_blocks=1024, copy_steps=1, extra_config=None, **options):
        self.copy_steps = copy_steps
        self.fails_stores = False
        self._extra_config = {"cpu_bytes_to_use": tier_blocks * BLOCK_BYTES, **(extra_config or {})}
        self._copies = deque()
        super().__init__(*args, **options)

    def configure(self, config, cache):
        config = copy.copy(config)
        config.kv_transfer_config = KVTransferConfig(
            kv_connector="OffloadingConnector",
            kv_role="kv_both",
            kv_connector_extra_config=self._extra_config,
        )
        # Releases differ in where they read a block's size.
        names = [name for group in cache.kv_cache_groups for name in group.layer_names]
        if hasattr(layers.KVCacheConfig, "max_stage_bytes_per_block"):
            cache.global_kv_cache_groups = tuple(cache.kv_cache_groups)
            cache.pipeline_stages = (layers.KVCacheStage(BLOCK_BYTES, frozenset(names)),)
        else:
            size = BLOCK_BYTES * cache.num_blocks
            cache.kv_cache_tensors = [layers.KVCacheTensor(size, names, size, BLOCK_BYTES)]
        return config

    def worker_report(self, output):
        orders = output.kv_connector_metadata
        self._copies.append((orders.load_jobs, orders.store_jobs))
        meta, loaded_ids = OffloadingWorkerMetadata(), set()
        while len(self._copies) > self.copy_steps:
            loads, stores = self._copies.popleft()
            loaded_ids.update(job.req_id for job in loads.values())
            meta.completed_jobs.update(dict.fromkeys([*loads, *stores], 1))
            meta.failed_jobs.update(stores if self.fails_stores else ())
        report = KVConnectorOutput(finished_recving=loaded_ids, kv_connector_worker_meta=meta)
        return {"kv_connector_output": report}
