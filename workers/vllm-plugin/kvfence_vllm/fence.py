"""Applies the gateway's terms to each request of one scheduler."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from vllm.logger import init_logger
from vllm.lora.request import LoRARequest
from vllm.v1.core.kv_cache_coordinator import KVCacheCoordinator
from vllm.v1.core.kv_cache_utils import BlockHash
from vllm.v1.request import Request, RequestStatus

from kvfence_cache.base_fence import BaseFence, RunningWarmup
from kvfence_cache.ledger import Path
from kvfence_cache.messages import TERMS_FIELD, Purge, Terms, Warmup
from kvfence_cache.partition import Match
from kvfence_vllm.adapters import Adapters, prefix_of
from kvfence_vllm.lending import lend_keys, replace_salt
from kvfence_vllm.pool import FencedPool, WritePermit
from kvfence_vllm.sizing import Sizing
from kvfence_vllm.tier import HostTier
from kvfence_vllm.tier_survey import Survey

# vLLM prints only what is logged under its own name.
logger = init_logger(f"vllm.{__name__}")

_decode_terms = msgspec.json.Decoder(Terms).decode
_COMPLETED = (RequestStatus.FINISHED_STOPPED, RequestStatus.FINISHED_LENGTH_CAPPED)


@dataclass(frozen=True)
class _Warming:
    running: RunningWarmup
    hashes: list[BlockHash]
    """Of its prompt alone, without the token that it generates."""
    borrowed_count: int
    """How many of those it was lent."""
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
        self._secret = secrets.token_hex(32)
        """Begins each partition's salt, so that no request can name one."""
        self._warmups: dict[str, _Warming] = {}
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
            pinned_blocks = keeper.public_blocks + keeper.prefix_blocks
            used_blocks = max(len(keeper.batches), tier.used_blocks + pinned_blocks)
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
            if self.tier and permit.payer and permit.pins is None:
                if not terms.skips_tier:
                    self.tier.permit(request, permit.payer, permit.after_tokens)
                permit.payer = self.tier.payer_on_gpu(permit.payer)
            self.pool.permits[request.request_id] = permit

    def note_hit(self, request: Request) -> None:
        """A warm-up may hit what another in its partition is writing, and that one may yet fail."""
        if warming := self._warmups.get(request.request_id):
            self._pin_own_blocks(warming)

    def end(self, request: Request) -> None:
        """Called once vLLM has released the request's blocks."""
        permit = self.pool.permits.pop(request.request_id, None)
        warming = self._warmups.pop(request.request_id, None)
        if permit is None or warming is None:
            return
        self._pin_own_blocks(warming)
        prompt = request.prompt_token_ids or []
        pinned_tokens = self._hit_length(warming.hashes, len(prompt), warming.running.pins.blocks)
        is_complete = permit.payer is not None and request.status in _COMPLETED
        self._end_warmup(
            warming.running,
            prompt[: len(warming.hashes) * self.pool.hash_block_size + self._lookahead_tokens],
            warming.hashes,
            pinned_tokens,
            is_whole=is_complete and pinned_tokens >= permit.after_tokens,
        )
        if warming.version != self._version_of(request):
            self.public.drop_partitions(warming.version)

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
        if terms.warmup is not None:
            return self._permit_warmup(terms, terms.warmup, request)
        is_prefiller = (request.kv_transfer_params or {}).get("do_remote_decode")
        owner = terms.prefiller_owner if is_prefiller else terms.owner
        payer = self._payer_of(owner) if owner else None
        if not _is_plain_text(request):
            return WritePermit(payer)
        # vLLM always computes a prompt's last token.
        public_tokens, _ = self._lend_public_part(terms, request, request.num_tokens - 1)
        return WritePermit(payer, after_tokens=public_tokens)

    def _permit_warmup(self, terms: Terms, warmup: Warmup, request: Request) -> WritePermit:
        """It borrows as a reader would, and goes on under keys that no other partition has."""
        if terms.partition is None or not _is_plain_text(request):
            return WritePermit(payer=None)
        version = self._version_of(request)
        partition = version + terms.partition
        payer = self._warmup_payer(terms)
        if self.tier and payer.allowance:
            # Pins are on the GPU, so they come out of the owner's part of that.
            payer = self.tier.payer_on_gpu(payer)
        replace_salt(request, self._secret + self._namespace_of(partition))
        borrowed_tokens, readable_blocks = self._lend_public_part(
            terms, request, request.num_tokens
        )

        hashes = list(request.block_hashes)
        borrowed_count = borrowed_tokens // self.pool.hash_block_size
        running = self._begin_warmup(partition, warmup, payer)
        borrowed_blocks = self.pool.blocks_under(hashes[:borrowed_count]) & readable_blocks
        self.keeper.pin(running.pins, borrowed_blocks)
        self._warmups[request.request_id] = _Warming(running, hashes, borrowed_count, version)
        until_tokens = len(hashes) * self.pool.hash_block_size
        return WritePermit(payer, borrowed_tokens, until_tokens, pins=running.pins)

    def _pin_own_blocks(self, warming: _Warming) -> None:
        own_blocks = self.pool.blocks_under(warming.hashes[warming.borrowed_count :])
        self.keeper.pin(warming.running.pins, own_blocks)

    def _reserve_blocks(self, blocks: dict[Path, int]) -> None:
        if self.tier:
            blocks = self.tier.set_reserves(blocks, self.keeper.public_blocks)
        super()._reserve_blocks(blocks)

    def _lend_public_part(
        self, terms: Terms, request: Request, most_tokens: int
    ) -> tuple[int, set[int]]:
        """Returns the length of what the request will really hit, and all that its lender pins.

        Window and Mamba layers can resume only where a warm-up ended. Anything between that point
        and the first difference takes the request's own keys, so that its owner can cache it.
        """
        version = self._version_of(request)
        partitions = [version + each for each in terms.readable_partitions]
        best_tokens = 0
        best: Match[list[BlockHash]] | None = None
        prompt = request.prompt_token_ids or []
        for match in self.public.matches(partitions, prompt, is_warmup=terms.warmup is not None):
            # With a drafter, a key also covers some later tokens, which must be public too.
            limit = min(match.equal_tokens - self._lookahead_tokens, most_tokens)
            if limit < best_tokens + self.pool.hash_block_size:
                break
            hit_tokens = self._hit_length(match.opening.keys, limit, match.readable_blocks)
            if hit_tokens > best_tokens:
                best_tokens, best = hit_tokens, match
        if best is None:
            return 0, set()
        lend_keys(request, best.opening.keys[: best_tokens // self.pool.hash_block_size])
        return best_tokens, best.readable_blocks

    def _hit_length(self, hashes: list[BlockHash], limit_tokens: int, readable: set[int]) -> int:
        """A checkpoint may be left only because another partition borrowed it. That is no hit."""
        limit_tokens = min(limit_tokens, len(hashes) * self.pool.hash_block_size)
        while limit_tokens > 0:
            groups, hit_tokens, *_ = self._coordinator.find_longest_cache_hit(hashes, limit_tokens)
            last_blocks = (blocks[-1] for blocks in groups if blocks)
            if all(block.is_null or block.block_id in readable for block in last_blocks):
                return int(hit_tokens)
            limit_tokens = hit_tokens - 1
        return 0


def _is_plain_text(request: Request) -> bool:
    """Otherwise equal token ids need not mean equal keys and values."""
    return not (request.mm_features or request.prompt_embeds is not None or request.resumable)
