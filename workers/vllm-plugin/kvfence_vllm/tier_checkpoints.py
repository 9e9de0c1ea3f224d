"""The rules for checkpoints, applied to the chunks in host memory."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from vllm.v1.core.kv_cache_coordinator import KVCacheCoordinator
from vllm.v1.kv_offload.base import OffloadKey, make_offload_key
from vllm.v1.request import Request

from kvfence_vllm.checkpoints import Checkpoints
from kvfence_vllm.layers import Kind, LayerGroup


@dataclass(frozen=True)
class _LoadedWindow(LayerGroup):
    """A load takes a whole window of chunks, even where the layers would need less."""

    window_tokens: int

    def horizon(self, token: int) -> int:
        return max(0, token - self.window_tokens)


class TierCheckpoints(Checkpoints):
    """Its blocks are the numbers that the tier's keeper knows chunks by."""

    def __init__(
        self, coordinator: KVCacheCoordinator, config: Any, numbers: Mapping[OffloadKey, int]
    ) -> None:
        """`config` is the offloader's."""
        super().__init__(coordinator)
        self._numbers = numbers
        for each in config.kv_group_configs:
            if not config.supports_partial_tail:
                self.alignment_tokens = math.lcm(self.alignment_tokens, each.tokens_per_chunk)
            group = self._groups.get(each.group_idx)
            if group and group.kind is not Kind.STATE and each.sliding_window_size_in_chunks:
                kind = Kind.CHUNK if group.kind is Kind.CHUNK else Kind.WINDOW
                window_tokens = each.sliding_window_size_in_chunks * each.tokens_per_chunk
                self._groups[each.group_idx] = _LoadedWindow(kind, group.manager, window_tokens)

    def keys_at(self, request: Request, token: int) -> Iterator[tuple[OffloadKey, int]]:
        """What a load that resumes here would read of the checkpoint, and where each chunk ends."""
        token = self._aligned(token)
        for group_id, group in self._groups.items():
            for end_token in range(token, group.horizon(token), -group.block_tokens):
                for block_hash in self._hash_at(request, end_token):
                    yield make_offload_key(block_hash, group_id), end_token

    def _block_at(self, request: Request, group_id: int, end_token: int) -> Iterator[int]:
        for block_hash in self._hash_at(request, end_token):
            if (number := self._numbers.get(make_offload_key(block_hash, group_id))) is not None:
                yield number

    def _ends_at(self, block_id: int, token: int) -> bool:
        """A chunk has only one key."""
        return True
