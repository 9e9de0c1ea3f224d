"""Stands in for the worker that copies blocks between a GPU and host memory, which needs CUDA.

The connector, its scheduler and its manager are vLLM's own, and they choose every address.
"""

import ctypes

from vllm.v1.kv_offload.base import OffloadingWorker, TransferResult
from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec


class PlainCopier(OffloadingWorker):
    """Copies at once, with one block to a chunk."""

    def __init__(self):
        self._chunks = {}
        self._finished = []

    def submit_store(self, job_id, device_ptrs, dst_spec):
        for place, address, size in pages_of(device_ptrs, dst_spec):
            self._chunks[place] = ctypes.string_at(address, size)
        return self._finish(job_id)

    def submit_load(self, job_id, src_spec, device_ptrs, expedited=False):
        for place, address, size in pages_of(device_ptrs, src_spec):
            ctypes.memmove(address, self._chunks[place], size)
        return self._finish(job_id)

    def get_finished(self):
        finished, self._finished = self._finished, []
        return finished

    def wait(self, job_ids):
        pass

    def make_compute_wait(self, job_ids):
        pass

    def _finish(self, job_id):
        self._finished.append(TransferResult(job_id, success=True))
        return True


def pages_of(device_ptrs, host_spec):
    """Each page's chunk and layer, address and size. vLLM lists them by group, layer and block."""
    pages = zip(device_ptrs.ptrs.tolist(), device_ptrs.sizes.tolist(), strict=True)
    chunks = host_spec.block_ids.tolist()
    assert len(chunks) == sum(device_ptrs.group_block_counts)
    counts = zip(device_ptrs.group_block_counts, device_ptrs.group_data_ref_counts, strict=True)
    for block_count, layer_count in counts:
        for layer in range(layer_count):
            for chunk in chunks[:block_count]:
                yield (chunk, layer), *next(pages)
        del chunks[:block_count]


def install():
    CPUOffloadingSpec.get_worker = lambda spec, kv_caches: PlainCopier()
