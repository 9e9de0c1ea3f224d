"""Decides which checkpoints a request leaves, and finds those that it makes stale.

Window, chunked and Mamba layers need only the last stretch of a prompt to resume after it. The
blocks of that stretch are a checkpoint. Each turn of a conversation leaves a new one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from vllm.v1.core.kv_cache_coordinator import KVCacheCoordinator
from vllm.v1.core.kv_cache_utils import BlockHash
from vllm.v1.request import Request

from kvfence_vllm.layers import Kind, LayerGroup, cached_groups


@dataclass(frozen=True, slots=True)
class _Turn:
    resumed_tokens: int
    total_tokens: int
    """With its reply."""


class Checkpoints:
    """All that it remembers is attached to a kept block, so no party can displace another's."""

    def __init__(self, coordinator: KVCacheCoordinator) -> None:
        self._pool = coordinator.block_pool
        groups = cached_groups(coordinator)
        self._groups = {key: group for key, group in groups.items() if group.kind is not Kind.FULL}
        self._full_groups = {key: group for key, group in groups.items() if group.kind is Kind.FULL}
        self.alignment_tokens: int = next(iter(groups.values())).manager.cache_hit_alignment_tokens
        """Every hit is a multiple of this."""
        self._turns: dict[int, _Turn] = {}
        """The turn that left a checkpoint, by the checkpoint's last block."""
        self._fork_blocks: set[int] = set()
        """Where prompts have been seen to part. Other conversations need these too."""

    def end_of(self, request: Request) -> int:
        """The last place in its prompt from which a repeat could resume."""
        return self._aligned(self._reusable_tokens(request))

    def is_wanted(self, request: Request, group_id: int, end_token: int) -> bool:
        """Whether a caller keeps a block that vLLM offers to cache.

        vLLM also offers what it happens to have: the Mamba state where a step or a reply ended,
        and a drafter's blocks near the end of any step. Others' load decides where steps end, and
        where a reply is preempted. So only what follows from the caller's own prompts is kept.
        """
        group = self._groups.get(group_id)
        if group is None or group.kind is Kind.WINDOW:
            return True
        if group.kind is Kind.DRAFT_WINDOW:
            return end_token > group.horizon(self._reusable_tokens(request) + 1)
        if self._is_at_fork(request, group, end_token):
            return True
        if group.kind is Kind.STATE:
            return end_token == self.end_of(request)
        return end_token > group.horizon(self.end_of(request))

    def note_block(self, request: Request, group_id: int, end_token: int, block_id: int) -> None:
        """The request has had this block kept."""
        group = self._groups.get(group_id)
        if group is not None and self._is_at_fork(request, group, end_token):
            self._fork_blocks.add(block_id)

    def note_turn(self, request: Request, resumed_tokens: int) -> None:
        """Marks each place from which the next turn of this finished request could resume."""
        if not self._groups:
            return
        first_token = self.end_of(request)
        if first_token <= resumed_tokens:
            # A repeat takes the place of the turn that it repeats.
            repeated = self._turn_at(request, first_token)
            if repeated is None:
                return
            resumed_tokens = repeated.resumed_tokens
        turn = _Turn(resumed_tokens, request.num_tokens)
        for token in range(first_token, request.num_tokens + 1, self.alignment_tokens):
            self._turns.update(dict.fromkeys(self._last_blocks(request, token), turn))

    def is_in_last_reply(self, request: Request, resumed_tokens: int, token: int) -> bool:
        """Whether this place lies in the reply of the turn that the request continues."""
        turn = self._turn_at(request, resumed_tokens)
        return turn is not None and token <= turn.total_tokens

    def forget(self, block_ids: Iterable[int]) -> None:
        for block_id in block_ids if self._groups else ():
            self._turns.pop(block_id, None)
            self._fork_blocks.discard(block_id)

    def stale(self, request: Request, resumed_tokens: int) -> list[int]:
        """The checkpoint before the one that this turn resumes from.

        That leaves each conversation one to fall back on, for when its last message is replaced.
        """
        turn = self._turn_at(request, resumed_tokens)
        if turn is None or self.end_of(request) <= resumed_tokens:
            return []
        blocks = self._outgrown(request, turn.resumed_tokens, resumed_tokens)
        return [each for each in blocks if each not in self._fork_blocks]

    def passed(self, request: Request, resumed_tokens: int) -> list[int]:
        """The checkpoints that this turn has resumed from or left on its way to its own."""
        places = (resumed_tokens, self._aligned(request.shared_prefix_boundary))
        end_token = self.end_of(request)
        blocks = (block for token in places for block in self._outgrown(request, token, end_token))
        return list(dict.fromkeys(blocks))

    def _outgrown(self, request: Request, old_token: int, new_token: int) -> Iterator[int]:
        """The blocks of the checkpoint at one place that the one at a later place does not use."""
        for group_id, group in self._groups.items():
            last_token = group.horizon(new_token)
            if group.kind is not Kind.CHUNK:
                last_token = min(last_token, old_token + self.alignment_tokens)
            step_tokens = min(group.block_tokens, self.alignment_tokens)
            first_token = (group.horizon(old_token) // step_tokens + 1) * step_tokens
            for token in range(first_token, last_token + 1, step_tokens):
                yield from self._block_at(request, group_id, token)
        for group_id, group in self._full_groups.items():
            # A turn that resumes inside a block goes on in a copy of it.
            if old_token % group.block_tokens and old_token < new_token:
                for block_id in self._block_at(request, group_id, old_token):
                    if self._ends_at(block_id, old_token):
                        yield block_id

    def _ends_at(self, block_id: int, token: int) -> bool:
        return bool(self._pool.blocks[block_id].block_hash_num_tokens == token)

    def _turn_at(self, request: Request, token: int) -> _Turn | None:
        blocks = self._last_blocks(request, token)
        return next((self._turns[each] for each in blocks if each in self._turns), None)

    def _last_blocks(self, request: Request, token: int) -> Iterator[int]:
        for group_id in self._groups:
            yield from self._block_at(request, group_id, token)

    def _block_at(self, request: Request, group_id: int, end_token: int) -> Iterator[int]:
        for block_hash in self._hash_at(request, end_token):
            for block in self._pool.get_cached_block(block_hash, [group_id]) or ():
                yield block.block_id

    def _hash_at(self, request: Request, end_token: int) -> Iterator[BlockHash]:
        index = end_token // self._pool.hash_block_size - 1
        if 0 <= index < len(request.block_hashes):
            yield request.block_hashes[index]

    def _is_at_fork(self, request: Request, group: LayerGroup, end_token: int) -> bool:
        fork_token = self._aligned(request.shared_prefix_boundary)
        if group.kind is Kind.STATE and not group.manager.shared_prefix_checkpoint:
            fork_token -= fork_token % group.block_tokens
        return bool(group.horizon(fork_token) < end_token <= fork_token)

    def _reusable_tokens(self, request: Request) -> int:
        """The last token is always computed, and with a drafter a key covers some later tokens."""
        return int(max(0, request.num_prompt_tokens - max(1, self._pool.num_hash_lookahead_tokens)))

    def _aligned(self, token: int) -> int:
        return token - token % self.alignment_tokens
