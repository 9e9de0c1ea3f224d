"""SGLang's own prefix cache, with a fenced store beside its tree."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from sglang.srt.managers.req import Req
from sglang.srt.managers.req_types import FINISH_ABORT
from sglang.srt.mem_cache.base_prefix_cache import MatchPrefixParams, MatchResult
from sglang.srt.mem_cache.registry import TreeCacheBuildContext, create_unified_radix_cache
from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache

from kvfence_cache.refusal import CannotFence
from kvfence_cache.settings import Settings
from kvfence_sglang.fence import Fence, Permit
from kvfence_sglang.sizing import size_pool
from kvfence_sglang.store import BlockStore
from kvfence_sglang.terms import has_terms

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Hit:
    """What a match gives SGLang in place of a node of its tree."""

    keys: list[bytes]


@dataclass(frozen=True, eq=False)
class Lease:
    """The blocks that a request is using, in place of a lock on the tree."""

    blocks: list[int]


class FencedCache(UnifiedRadixCache):
    """A request with terms uses the store, and never reads or writes the tree.

    One without is cached as in stock SGLang, in the room that running requests leave.
    """

    fence: Fence
    now_s = 0.0
    """Moves only when every tensor-parallel rank is told the time, so that they decide alike."""
    supports_media_prefix = False
    """SGLang then puts an image's identity into the salt or the tokens, where keys cover it."""

    @classmethod
    def build(cls, context: TreeCacheBuildContext, settings: Settings) -> "FencedCache":
        cache: FencedCache = create_unified_radix_cache(context, cache_class=cls)
        if len(cache.components) != 1 or cache.window_reprefill_tail_tokens():
            raise CannotFence("its model keeps a state beside the KV of its tokens")
        cache.open_fence(settings, context.model_config.context_len)
        sizing = cache.fence.sizing
        kept_tokens, pool_tokens = map(sizing.tokens_in, (sizing.kept_blocks, sizing.pool_blocks))
        logger.info("kvfence keeps %d of %d tokens.", kept_tokens, pool_tokens)
        if sizing.kept_blocks < int(settings.kept_share * sizing.pool_blocks):
            logger.warning("That is under KVFENCE_KEPT_SHARE, so that --context-length still fits.")
        return cache

    def open_fence(self, settings: Settings, context_tokens: int) -> None:
        allocator = self.token_to_kv_pool_allocator
        sizing = size_pool(allocator.size, self.page_size, context_tokens, settings.kept_share)
        store = BlockStore(allocator, sizing, settings.idle_ttl_s, lambda: self.now_s)
        self.fence = Fence(store, sizing, lambda: self.now_s)

    def match_prefix(self, params: MatchPrefixParams) -> MatchResult:
        permit = params.req and self._permit_of(params.req)
        if permit is None:
            return super().match_prefix(params)
        hit = Hit(self.fence.match(params.req, permit, len(params.key)))
        return MatchResult(self.fence.sizing.tokens_in(len(hit.keys)), hit, hit, hit)

    def lock(self, node_id: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(node_id, Hit):
            return Lease(self.fence.store.acquire(node_id.keys))
        return super().lock(node_id, *args, **kwargs)

    def unlock(self, lock: Any) -> None:
        if isinstance(lock, Lease):
            self.fence.store.release(lock.blocks)
        else:
            super().unlock(lock)

    def prefix_device_indices(self, req: Req) -> torch.Tensor:
        if isinstance(req.lock, Lease):
            return self.fence.store.slots_of(req.lock.blocks)
        return super().prefix_device_indices(req)

    def checkpoint(self, req: Req, *, up_to: int, **kwargs: Any) -> None:
        permit = self._permit_of(req)
        if permit is None:
            super().checkpoint(req, up_to=up_to, **kwargs)
        # SGLang can replace a hit by its tree's root, to force a miss.
        elif isinstance(req.lock, Lease):
            row = self.req_to_token_pool.req_to_token[req.kv.req_pool_idx]
            self.fence.keep(req, permit, row, min(up_to, _settled_tokens(req)))

    def claim_kv_row(self, req: Req) -> bool:
        """SGLang calls it before it frees a request's slots."""
        if isinstance(req.lock, Lease) and not (req.finished() or req.skip_radix_cache_insert):
            # It is being retracted, and SGLang would keep none of its reply. If its caller then
            # hung up, others' load would have cost the owner those blocks.
            self.checkpoint(req, up_to=req.owned_kv_len())
        return bool(super().claim_kv_row(req))

    def on_release(self, req: Req, *, checkpointed: bool) -> None:
        super().on_release(req, checkpointed=checkpointed)
        permit = self._permit_of(req)
        if permit is not None:
            self.fence.end(req, permit)

    def note_waiting(self, requests: Iterable[Req]) -> None:
        """Reads their terms now, so that a release comes after the warm-ups among them."""
        for request in requests:
            self._permit_of(request)

    def full_protected_size(self) -> int:
        """SGLang checks that free, evictable and protected slots add up to its pool."""
        return int(super().full_protected_size()) + self.fence.store.slot_count

    def path_token_lens(self, nodes: Sequence[Any]) -> Any:
        return super().path_token_lens(self._in_tree(nodes))

    def dfs_weight_order(self, node_handles: Sequence[Any]) -> Any:
        return super().dfs_weight_order(self._in_tree(node_handles))

    def reset(self) -> None:
        """SGLang calls it only while no request runs, and once before there is a fence."""
        super().reset()
        if hasattr(self, "fence"):
            self.fence.keeper.drop(list(self.fence.keeper.batches))
            self.fence.note_reset()

    def _permit_of(self, request: Req) -> Permit | None:
        """It is kept on the request, so that it lasts no longer, however that ends."""
        if not hasattr(request, "kvfence_permit"):
            request.kvfence_permit = self.fence.permit_for(request) if has_terms(request) else None
        permit: Permit | None = request.kvfence_permit
        return permit

    def _in_tree(self, nodes: Sequence[Any]) -> list[Any]:
        return [self.root_node_handle() if isinstance(node, Hit) else node for node in nodes]


def _settled_tokens(request: Req) -> int:
    """Those that have KV whatever the load.

    The last token has some only if the overlap scheduler ran a step ahead. After a hang-up, a
    running request takes one more step, and a retracted one takes none.
    """
    has_hung_up = isinstance(request.finished_reason, FINISH_ABORT)
    unsettled_tokens = bool(request.output_ids) + has_hung_up
    return len(request.origin_input_ids) + len(request.output_ids) - unsettled_tokens
