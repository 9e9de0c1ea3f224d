"""Blocks that their own partition has let go, and that narrower ones still borrow."""

from collections import Counter
from collections.abc import Iterable


class Orphans:
    """No warm-up may reuse one, since its cost would then show that somebody had borrowed it."""

    def __init__(self) -> None:
        self._homes: dict[int, str] = {}
        """The partition that computed each pinned block."""
        self._blocks: set[int] = set()
        self._counts: Counter[str] = Counter()
        self._epochs: dict[str, int] = {}
        self._last_epoch = 0

    def are_among(self, blocks: Iterable[int]) -> bool:
        return bool(self._blocks) and not self._blocks.isdisjoint(blocks)

    def epoch_of(self, partition: str) -> int:
        """Goes into the keys of the partition's new blocks, so that they are never an orphan's."""
        return self._epochs.get(partition, 0)

    def note_pin(self, block: int, partition: str) -> None:
        if self._homes.setdefault(block, partition) == partition:
            self._adopt(block)

    def note_unpinned(self, blocks: Iterable[int], partition: str) -> None:
        """Takes those that it no longer pins, once any that left have been forgotten."""
        orphans = [block for block in blocks if self._homes.get(block) == partition]
        if orphans:
            self._blocks.update(orphans)
            self._counts[partition] += len(orphans)
            self._last_epoch += 1
            self._epochs[partition] = self._last_epoch

    def forget(self, block: int) -> None:
        self._adopt(block)
        self._homes.pop(block, None)

    def _adopt(self, block: int) -> None:
        if block not in self._blocks:
            return
        self._blocks.remove(block)
        home = self._homes[block]
        self._counts[home] -= 1
        if self._counts[home] == 0:
            del self._counts[home], self._epochs[home]
