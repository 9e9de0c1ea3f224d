"""The kept blocks: their slots in SGLang's KV pool, their keys, and who is using them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Any

import torch

from kvfence_cache.keeper import Keeper, Payer
from kvfence_cache.ledger import Ledger
from kvfence_sglang.sizing import Sizing


class BlockStore:
    """Its slots are in neither SGLang's tree nor its allocator, so no request can evict them.

    A block is a number of the store's own. It lasts while it is kept or some request uses it.
    """

    def __init__(
        self, allocator: Any, sizing: Sizing, idle_ttl_s: float, now_s: Callable[[], float]
    ) -> None:
        ledger = Ledger(sizing.kept_blocks + sizing.probe_blocks)
        self.keeper = Keeper(ledger, sizing.ceiling_blocks, idle_ttl_s, self._forget)
        self._allocator = allocator
        self._now_s = now_s
        self._blocks_by_key: dict[bytes, int] = {}
        self._keys_by_block: dict[int, bytes] = {}
        self._user_counts: Counter[int] = Counter()
        self._spare_blocks = list(range(sizing.pool_blocks))
        # It stays on the device, so that nothing here waits for a running step.
        shape = (sizing.pool_blocks, sizing.block_tokens)
        self._slots = torch.zeros(shape, dtype=torch.int32, device=allocator.device)

    def __contains__(self, key: bytes) -> bool:
        return key in self._blocks_by_key

    @property
    def slot_count(self) -> int:
        block_count, block_tokens = self._slots.shape
        return int((block_count - len(self._spare_blocks)) * block_tokens)

    def leading_hits(self, keys: Iterable[bytes]) -> list[bytes]:
        return list(takewhile(self._blocks_by_key.__contains__, keys))

    def blocks_of(self, keys: Iterable[bytes]) -> list[int]:
        return [self._blocks_by_key[key] for key in keys]

    def slots_of(self, blocks: Sequence[int]) -> torch.Tensor:
        return self._slots[self._rows(blocks)].flatten().long()

    def acquire(self, keys: Iterable[bytes]) -> list[int]:
        blocks = self.blocks_of(keys)
        self.keeper.take([block for block in blocks if block not in self._user_counts])
        self._user_counts.update(blocks)
        return blocks

    def admit(self, keys: Sequence[bytes], slots: torch.Tensor, payer: Payer) -> list[int]:
        """Takes over the first of a request's slots, as far as its payer has room."""
        offered = [self._spare_blocks.pop() for _ in keys]
        count = self.keeper.admit(offered, payer)
        blocks = offered[:count]
        self._spare_blocks += offered[count:]
        self._slots[self._rows(blocks)] = slots.view(len(keys), -1)[:count].int()
        self._blocks_by_key.update(zip(keys, blocks, strict=False))
        self._keys_by_block.update(zip(blocks, keys, strict=False))
        self._user_counts.update(blocks)
        return blocks

    def release(self, blocks: Sequence[int]) -> None:
        idle, dropped = [], []
        # Tail first: a later block is useless once its parent is evicted.
        for block in reversed(blocks):
            self._user_counts[block] -= 1
            if self._user_counts[block] > 0:
                continue
            self._user_counts.pop(block)
            if block in self._keys_by_block:
                idle.append(block)
            else:
                dropped.append(block)
        self._free(dropped)
        self.keeper.release(idle, self._now_s())

    def free_slots(self, slots: torch.Tensor) -> None:
        """They must be whole blocks, which are whole pages."""
        self._allocator.free_segment(slots, start_pos=0)

    def _forget(self, dropped: Sequence[int], unused: Sequence[int]) -> None:
        for block in dropped:
            del self._blocks_by_key[self._keys_by_block.pop(block)]
        self._free(unused)

    def _free(self, blocks: Sequence[int]) -> None:
        if blocks:
            self.free_slots(self.slots_of(blocks))
            self._spare_blocks += blocks

    def _rows(self, blocks: Sequence[int]) -> torch.Tensor:
        return torch.tensor(blocks, dtype=torch.int64).to(self._slots.device, non_blocking=True)
