"""Applies the gateway's terms to each request of one scheduler."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from vllm.logger import init_logger
from vllm.lora.request import LoRARequest
from vllm.v1.core.kv_cache_coordinator import KVCacheCoordinator
from vllm.v1.core.kv_cache_utils import BlockHash
from vllm.v1.request import Request

from kvfence_cache.base_fence import BaseFence
from kvfence_cache.keeper import OPERATOR
from kvfence_cache.ledger import Path
from kvfence_cache.messages import TERMS_FIELD, Purge, Terms, Warmup
from kvfence_cache.public import Opening
from kvfence_vllm.adapters import Adapters, prefix_of
from kvfence_vllm.lending import lend_keys, replace_salt
from kvfence_vllm.pool import FencedPool, WritePermit
from kvfence_vllm.sizing import Sizing
from kvfence_vllm.tier import HostTier
from kvfence_vllm.tier_survey import Survey

# vLLM prints only what is logged under its own name.
logger = init_logger(f"vllm.{__name__}")

_decode_terms = msgspec.json.Decoder(Terms).decode


@dataclass(frozen=True)
class _RunningWarmup:
    partition: str
    warmup: Warmup
    hashes: list[BlockHash]
    """Of its prompt alone, without the token that it generates."""
    version: str


class Fence(BaseFence[list[BlockHash]]):
    def __init__(
        self,
        coordinator: KVCacheCoordinator,
        sizing: Sizing,
        idle_ttl_s: float,
        now_s: Callable[[], float],
        tier: HostTier | None,
        survey: Survey,
        *,
        orders_by_priority: bool,
    ) -> None:
        self.orders_by_priority = orders_by_priority
        self.sizing = sizing
        self.tier = tier
        self.pool = FencedPool.convert(coordinator, sizing, idle_ttl_s, now_s)
        self.adapters = Adapters()
        self._survey = survey
        self._coordinator = coordinator
        # One salt serves every partition. Public keys are only ever lent, and none is evicted.
        self._public_salt = secrets.token_hex(32)
        self._warmups: dict[str, _RunningWarmup] = {}
        self._lookahead_tokens: int = getattr(self.pool, "num_hash_lookahead_tokens", 0)
        super().__init__(self.pool.keeper, sizing, now_s)

    def status(self) -> dict[str, Any]:
        sizing, keeper = self.sizing, self.keeper
        status = {
            **super().status(),
            "checkpoint": {"tokens": sizing.checkpoint_tokens, "maxFactor": sizing.short_factor},
            "adapterLoads": self.adapters.load_count,
        }
        if self._survey.has_mover:
            status["canSplit"] = True
        if self.orders_by_priority:
            status["ordersByPriority"] = True
        if self._survey.unfenced:
            status.update(hasExternalTier=True, externalTier=", ".join(self._survey.unfenced))
        if tier := self.tier:
            status["pinnableTokens"] = status["keptTokens"]
            status["keptTokens"] = sizing.tokens_in(tier.budgeted_blocks)
            used_blocks = max(len(keeper.batches), tier.used_blocks + keeper.public_blocks)
            status["usedTokens"] = sizing.tokens_in(used_blocks)
            status["tier"] = {
                "tokens": sizing.tokens_in(tier.kept_blocks),
                "usedTokens": sizing.tokens_in(tier.used_blocks),
                "chunkTokens": sizing.block_tokens * tier.chunk_blocks,
            }
        return status

    def purge(self, purge: Purge) -> int:
        freed_blocks = super().purge(purge)
        if tier := self.tier:
            freed_blocks += tier.keeper.purge(purge.tags, purge.revision) * tier.chunk_blocks
        return freed_blocks

    def begin(self, request: Request) -> None:
        """Never raises, since that would end the engine. Bad terms keep and share nothing."""
        if request.lora_request and self.adapters.is_reloaded(request.lora_request):
            replace_salt(request, self._version_of(request) + (request.cache_salt or ""))
        extra_args = request.sampling_params and request.sampling_params.extra_args
        if not extra_args or TERMS_FIELD not in extra_args:
            return
        self.pool.permits[request.request_id] = WritePermit(payer=None)
        try:
            terms = _decode_terms(extra_args[TERMS_FIELD])
            permit = self._apply(terms, request)
        except Exception as error:
            # The error's own text could quote the request.
            logger.warning_once("A request has bad kvfence terms (%s).", type(error).__name__)
        else:
            if self.tier and permit.payer and permit.payer is not OPERATOR:
                if not terms.skips_tier:
                    self.tier.permit(request, permit.payer, permit.after_tokens)
                permit.payer = self.tier.payer_on_gpu(permit.payer)
            self.pool.permits[request.request_id] = permit

    def end(self, request: Request) -> None:
        """Called once vLLM has released the request's blocks."""
        self.pool.permits.pop(request.request_id, None)
        running = self._warmups.pop(request.request_id, None)
        if running is None:
            return
        self._register(running, request.prompt_token_ids or [])
        if running.version != self._version_of(request):
            self.public.drop_partitions(running.version)

    def expire(self) -> None:
        super().expire()
        if self.tier:
            self.tier.keeper.expire(self._now_s())

    def note_adapter_load(self, adapter: LoRARequest) -> None:
        self.adapters.note_load(adapter)
        self.public.drop_partitions(prefix_of(adapter))

    def _version_of(self, request: Request) -> str:
        """Of the weights that it runs on. Each version has public partitions of its own."""
        return self.adapters.version_of(request.lora_request) if request.lora_request else ""

    def _apply(self, terms: Terms, request: Request) -> WritePermit:
        is_prefiller = (request.kv_transfer_params or {}).get("do_remote_decode")
        owner = terms.prefiller_owner if is_prefiller else terms.owner
        payer = self._payer_of(owner) if owner else None
        if terms.partition is None or not _is_plain_text(request):
            return WritePermit(payer)
        version = self._version_of(request)
        partition = version + terms.partition
        if terms.warmup is None:
            return WritePermit(payer, after_tokens=self._lend_public_part(partition, request))

        replace_salt(request, version + self._public_salt)
        hashes = list(request.block_hashes)
        self._warmups[request.request_id] = _RunningWarmup(partition, terms.warmup, hashes, version)
        return WritePermit(OPERATOR, until_tokens=len(hashes) * self.pool.hash_block_size)

    def _reserve_blocks(self, blocks: dict[Path, int]) -> None:
        if self.tier:
            blocks = self.tier.set_reserves(blocks, self.keeper.public_blocks)
        super()._reserve_blocks(blocks)

    def _lend_public_part(self, partition: str, request: Request) -> int:
        """The public part is what the request will really hit. Returns its length in tokens.

        Window and Mamba layers can resume only where a warm-up ended. Anything between that point
        and the first difference takes private keys, so that its owner can cache it.
        """
        best_tokens = 0
        best_hashes: list[BlockHash] = []
        matches = self.public.matches(partition, request.prompt_token_ids or [])
        for equal_tokens, opening in sorted(matches, key=lambda match: -match[0]):
            # With a drafter, a key also covers some later tokens, which must be public too.
            limit = min(equal_tokens - self._lookahead_tokens, request.num_tokens - 1)
            if limit < best_tokens + self.pool.hash_block_size:
                break
            hit_tokens = self._hit_length(opening.keys, limit)
            if hit_tokens > best_tokens:
                best_tokens, best_hashes = hit_tokens, opening.keys
        if best_tokens > 0:
            lend_keys(request, best_hashes[: best_tokens // self.pool.hash_block_size])
        return best_tokens

    def _hit_length(self, hashes: list[BlockHash], limit_tokens: int) -> int:
        limit_tokens = min(limit_tokens, len(hashes) * self.pool.hash_block_size)
        return self._coordinator.find_longest_cache_hit(hashes, limit_tokens)[1]

    def _register(self, running: _RunningWarmup, prompt: Sequence[int]) -> None:
        blocks = {
            block.block_id
            for group_id in range(len(self._coordinator.single_type_managers))
            for block_hash in running.hashes
            for block in self.pool.get_cached_block(block_hash, [group_id]) or ()
        }
        if not blocks:
            return
        opening = Opening(
            name=running.warmup.opening,
            tokens=np.array(prompt, dtype=np.int32),
            keys=running.hashes,
            pinned_tokens=self._hit_length(running.hashes, len(prompt)),
            lapses_at_s=self._now_s() + running.warmup.ttl_ms / 1000,
        )
        self.public.register(running.partition, opening, blocks)


def _is_plain_text(request: Request) -> bool:
    """Otherwise equal token ids need not mean equal keys and values."""
    return not (request.mm_features or request.prompt_embeds is not None or request.resumable)
