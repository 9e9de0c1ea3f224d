"""Fences vLLM's host-memory tier, and divides the gateway's budgets between it and the GPU."""

import dataclasses
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from vllm.v1.core.kv_cache_coordinator import KVCacheCoordinator
from vllm.v1.request import Request

from kvfence_cache.keeper import Payer
from kvfence_cache.ledger import Path
from kvfence_cache.refusal import CannotFence
from kvfence_vllm.checks import check_overrides
from kvfence_vllm.sizing import Sizing
from kvfence_vllm.tier_states import hand_over_refused_states, ignore_forks_after_preemption

PROBE_ACCOUNT = ("tier-probe",)
"""Has room only in the tier, so whatever it hits has been loaded from there."""
MIN_PROBE_CHUNKS_PER_GROUP = 12


class HostTier:
    """The tier gets a copy of each prompt as it is computed, whatever the GPU keeps of it.

    So the two do not add up. Budgets hold as they were sent in the larger, which is normally the
    tier, and in proportion in the smaller. All amounts that come and go are in the GPU's blocks.
    """

    def __init__(
        self,
        offloader: Any,
        coordinator: KVCacheCoordinator,
        sizing: Sizing,
        idle_ttl_s: float,
        now_s: Callable[[], float],
    ) -> None:
        """`offloader` is the scheduler's half of an `OffloadingConnector`."""
        # Older releases, whose tier is not fenced, lack what this imports.
        from kvfence_vllm.tier_manager import FencedManager

        check_overrides(FencedManager, type(offloader.manager))
        self._manager = FencedManager.convert(offloader, coordinator, idle_ttl_s, now_s)
        self.keeper = self._manager.keeper
        self.chunk_blocks: int = offloader.config.blocks_per_chunk
        self._probe_chunks = max(
            sizing.probe_blocks // self.chunk_blocks,
            MIN_PROBE_CHUNKS_PER_GROUP * len(offloader.config.kv_group_configs),
        )
        kept_chunks = self.keeper.ledger.capacity_blocks - self._probe_chunks
        if kept_chunks <= 0:
            raise CannotFence("its host-memory tier holds too little. Raise --kv-offloading-size")
        self.kept_blocks = kept_chunks * self.chunk_blocks
        self.budgeted_blocks = max(self.kept_blocks, sizing.kept_blocks)
        self._gpu_kept_blocks = sizing.kept_blocks
        self._tier_scale = Fraction(kept_chunks, self.budgeted_blocks)
        self._gpu_scale = Fraction(1)
        hand_over_refused_states(coordinator)
        ignore_forks_after_preemption(offloader)

    @property
    def used_blocks(self) -> int:
        return len(self.keeper.batches) * self.chunk_blocks

    def set_reserves(self, reserves: Mapping[Path, int], public_blocks: int) -> dict[Path, int]:
        """Returns the GPU's part of them, in the room that public prompts leave there."""
        chunks = {path: int(blocks * self._tier_scale) for path, blocks in reserves.items()}
        self.keeper.ledger.set_reserves({**chunks, PROBE_ACCOUNT: self._probe_chunks})
        if self.budgeted_blocks > self._gpu_kept_blocks:
            private_blocks = max(0, self._gpu_kept_blocks - public_blocks)
            self._gpu_scale = Fraction(private_blocks, max(1, self.budgeted_blocks - public_blocks))
        return {path: int(blocks * self._gpu_scale) for path, blocks in reserves.items()}

    def permit(self, request: Request, payer: Payer, public_tokens: int) -> None:
        """Lets the request load and store what follows its public part."""
        self._manager.permit(request, _scaled(payer, self._tier_scale), public_tokens)

    def note_gpu_hit(self, request: Request, hit_tokens: int) -> None:
        self._manager.note_hit(request.request_id, hit_tokens)

    def payer_on_gpu(self, payer: Payer) -> Payer:
        return _scaled(payer, self._gpu_scale)


def _scaled(payer: Payer, scale: Fraction) -> Payer:
    caps = tuple(int(blocks * scale) for blocks in payer.cap_blocks)
    allowance = payer.allowance
    if allowance is not None:
        allowance = dataclasses.replace(allowance, cap_blocks=int(allowance.cap_blocks * scale))
    return dataclasses.replace(payer, cap_blocks=caps, allowance=allowance)
