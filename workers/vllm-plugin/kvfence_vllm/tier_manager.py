"""vLLM's manager of host memory, with a keeper deciding which chunks stay there."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from vllm.v1.core.kv_cache_coordinator import KVCacheCoordinator
from vllm.v1.kv_offload.base import (
    LoadStoreSpec,
    LookupResult,
    OffloadingEvent,
    OffloadKey,
    OffloadPolicy,
    PrepareStoreOutput,
    ReqContext,
    RequestOffloadingContext,
    get_offload_group_idx,
)
from vllm.v1.kv_offload.cpu.manager import CPUOffloadingManager
from vllm.v1.request import Request

from kvfence_cache.keeper import Keeper, Payer
from kvfence_cache.ledger import Ledger
from kvfence_vllm.tier_checkpoints import TierCheckpoints


@dataclass(slots=True)
class _Use:
    """One request's dealings with the tier."""

    request: Request | None = None
    """None if it has no permit."""
    payer: Payer | None = None
    """None once a chunk has been refused, since later ones would be of no use without it."""
    public_tokens: int = 0
    resumed_tokens: int = 0
    """What it hit when it began, on the GPU or here."""
    has_resumed: bool = False
    held: dict[int, int] = field(default_factory=dict)
    """The token at which each chunk ends, by the chunk's number."""
    moving: set[OffloadKey] = field(default_factory=set)
    """What is being copied for it, in either direction."""
    is_finished: bool = False


class FencedManager(CPUOffloadingManager):
    """The keeper makes room before each store, so vLLM's own policy never evicts.

    A request holds each chunk that it has found or stored until it has finished, and its copies
    have too. So no purge or expiry frees memory that a worker is about to read or write.
    """

    keeper: Keeper
    _checkpoints: TierCheckpoints
    _now_s: Callable[[], float]
    _uses: dict[str, _Use]
    _holder_counts: Counter[int]
    _numbers: dict[OffloadKey, int]
    _keys: dict[int, OffloadKey]
    _fresh_numbers: Iterator[int]

    @classmethod
    def convert(
        cls,
        offloader: Any,
        coordinator: KVCacheCoordinator,
        idle_ttl_s: float,
        now_s: Callable[[], float],
    ) -> "FencedManager":
        stock = offloader.manager
        stock.__class__ = cls
        manager = cast(FencedManager, stock)
        chunks = stock._num_chunks
        manager.keeper = Keeper(Ledger(chunks), chunks, idle_ttl_s, manager._forget)
        # `store_threshold` counts offers in one bounded table, which a neighbour could flush.
        manager.counts = None
        manager._now_s = now_s
        manager._uses = {}
        manager._holder_counts = Counter()
        manager._numbers = {}
        manager._keys = {}
        manager._fresh_numbers = itertools.count()
        manager._checkpoints = TierCheckpoints(coordinator, offloader.config, manager._numbers)
        return manager

    def permit(self, request: Request, payer: Payer, public_tokens: int) -> None:
        """Without this, a request neither finds nor stores anything."""
        self._uses[request.request_id] = _Use(request, payer, public_tokens)

    def note_hit(self, request_id: str, hit_tokens: int) -> None:
        use = self._uses.get(request_id)
        if use is not None and not use.has_resumed:
            use.resumed_tokens = hit_tokens

    def on_new_request(self, req_context: ReqContext) -> RequestOffloadingContext:
        # vLLM's version would act on the request's hints, which retain and remove chunks.
        self._uses.setdefault(req_context.req_id, _Use())
        # What the request hit on the GPU is then offered too, and so stays fresh here.
        return RequestOffloadingContext(policy=OffloadPolicy.REQUEST_LEVEL)

    def lookup(self, key: OffloadKey, req_context: ReqContext) -> LookupResult:
        if not self._hold(self._uses[req_context.req_id], key, _end_of(key, req_context)):
            return LookupResult.MISS
        return super().lookup(key, req_context)

    def prepare_load(self, keys: Collection[OffloadKey], req_context: ReqContext) -> LoadStoreSpec:
        self._uses[req_context.req_id].moving.update(keys)
        ends = (_end_of(key, req_context) for key in keys)
        self.note_hit(req_context.req_id, max(ends, default=0))
        return super().prepare_load(keys, req_context)

    def prepare_store(
        self, keys: Collection[OffloadKey], req_context: ReqContext, **options: Any
    ) -> PrepareStoreOutput | None:
        use = self._uses[req_context.req_id]
        self._resume(use)
        new_ends: dict[OffloadKey, int] = {}
        for key in keys:
            end_token = _end_of(key, req_context)
            if not self._is_wanted(use, key, end_token):
                continue
            if key in self._numbers:
                self._hold(use, key, end_token)
            else:
                new_ends[key] = end_token

        self._admit(new_ends, use)
        admitted = [key for key in new_ends if key in self._numbers]
        use.moving.update(admitted)
        return super().prepare_store(admitted, req_context, **options)

    def complete_load(self, keys: Collection[OffloadKey], req_context: ReqContext) -> None:
        super().complete_load(keys, req_context)
        self._settle(req_context.req_id, keys)

    def complete_store(
        self, keys: Collection[OffloadKey], req_context: ReqContext, **options: Any
    ) -> list[OffloadKey]:
        removed = super().complete_store(keys, req_context, **options)
        self.keeper.drop([self._numbers[key] for key in keys if self._policy.get(key) is None])
        self._settle(req_context.req_id, keys)
        return removed

    def on_request_finished(self, req_context: ReqContext) -> None:
        super().on_request_finished(req_context)
        use = self._uses[req_context.req_id]
        self._resume(use)
        if use.request is not None and use.payer is not None:
            self._checkpoints.note_turn(use.request, use.resumed_tokens)
        use.is_finished = True
        self._settle(req_context.req_id, ())

    def reset_cache(self) -> None:
        super().reset_cache()
        self.keeper.drop(list(self._keys))
        # vLLM reports no copy that began before a reset.
        for request_id, use in list(self._uses.items()):
            self._settle(request_id, list(use.moving))

    def _resume(self, use: _Use) -> None:
        """Renews the checkpoint that it began from, which vLLM may not offer after a GPU hit."""
        request, checkpoints = use.request, self._checkpoints
        if use.has_resumed or request is None or use.payer is None:
            return
        use.has_resumed = True
        for key, end_token in checkpoints.keys_at(request, use.resumed_tokens):
            self._hold(use, key, end_token)
        stale = checkpoints.stale(request, use.resumed_tokens)
        self.keeper.demote(self.keeper.paid_by(use.payer, stale))
        if checkpoints.is_in_last_reply(
            request, use.resumed_tokens, request.shared_prefix_boundary
        ):
            # vLLM takes the end of the last turn for a fork here too.
            request.shared_prefix_boundary = 0

    def _is_wanted(self, use: _Use, key: OffloadKey, end_token: int) -> bool:
        # Public blocks are pinned on the GPU. Here, they would be common to domains.
        if use.request is None or end_token <= use.public_tokens:
            return False
        return self._checkpoints.is_wanted(use.request, get_offload_group_idx(key), end_token)

    def _hold(self, use: _Use, key: OffloadKey, end_token: int) -> bool:
        """False if the chunk is absent, or purged and only waiting for its last holder."""
        number = self._numbers.get(key)
        if use.request is None or number is None or self.keeper.batches[number].is_purged:
            return False
        if number not in use.held:
            use.held[number] = end_token
            self._holder_counts[number] += 1
            if number in self.keeper.withheld:
                self.keeper.take([number])
        return True

    def _admit(self, end_tokens: dict[OffloadKey, int], use: _Use) -> None:
        request, payer = use.request, use.payer
        if request is None or payer is None or not end_tokens:
            return
        # vLLM offers one group of layers after another, and a hit needs the beginning of each.
        keys = sorted(end_tokens, key=end_tokens.__getitem__)
        numbers = list(itertools.islice(self._fresh_numbers, len(keys)))
        kept_count = self.keeper.admit(numbers, payer)
        if kept_count < len(keys):
            # A reserve has room for one checkpoint, and the request still holds its last.
            passed = self._checkpoints.passed(request, use.resumed_tokens)
            spare = [
                each for each in self.keeper.paid_by(payer, passed) if self._is_spare(use, each)
            ]
            self.keeper.drop(spare[: len(keys) - kept_count])
            kept_count += self.keeper.admit(numbers[kept_count:], payer)
        if kept_count < len(keys):
            use.payer = None
        for key, number in zip(keys[:kept_count], numbers, strict=False):
            self._numbers[key] = number
            self._keys[number] = key
            self._holder_counts[number] = 1
            use.held[number] = end_tokens[key]
            group_id = get_offload_group_idx(key)
            self._checkpoints.note_block(request, group_id, end_tokens[key], number)

    def _is_spare(self, use: _Use, number: int) -> bool:
        """Whether no other request holds the chunk, and no worker is copying it."""
        own_count = 1 if number in use.held else 0
        return self._holder_counts[number] == own_count and self._keys[number] not in use.moving

    def _settle(self, request_id: str, copied: Collection[OffloadKey]) -> None:
        use = self._uses[request_id]
        use.moving.difference_update(copied)
        if use.moving or not use.is_finished:
            return
        del self._uses[request_id]
        released = []
        # Tail first: a later chunk is useless once an earlier one is evicted.
        for number in sorted(use.held, key=use.held.__getitem__, reverse=True):
            if self._holder_counts[number] > 1:
                self._holder_counts[number] -= 1
            elif self._holder_counts.pop(number, 0):
                released.append(number)
        self.keeper.release(released, self._now_s())

    def _forget(self, dropped: Sequence[int], _unused: Sequence[int]) -> None:
        self._checkpoints.forget(dropped)
        freed = []
        for number in dropped:
            key = self._keys.pop(number)
            del self._numbers[key]
            self._holder_counts.pop(number, None)
            # After a failed copy or a reset, vLLM has freed it already.
            if (chunk := self._policy.get(key)) is not None:
                self._policy.remove(key)
                self._free_list.append(chunk.chunk_id)
                freed.append(key)
        self._num_evictable_cache_chunks -= len(freed)
        if freed and self.events is not None:
            self.events.append(OffloadingEvent(keys=freed, medium=self.medium, removed=True))


def _end_of(key: OffloadKey, req_context: ReqContext) -> int:
    return req_context.get_offload_key_position(key) or 0
