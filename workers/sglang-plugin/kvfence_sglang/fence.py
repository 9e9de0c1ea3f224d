"""Applies the gateway's terms to each request: which blocks it may read, and which it may leave."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

import torch
from sglang.srt.managers.req import Req
from sglang.srt.managers.req_types import FINISH_ABORT

from kvfence_cache.base_fence import BaseFence, RunningWarmup
from kvfence_cache.keeper import Payer
from kvfence_sglang.keys import KeyChain, private_seed, public_seed
from kvfence_sglang.sizing import Sizing
from kvfence_sglang.store import BlockStore
from kvfence_sglang.terms import terms_of


@dataclass
class Permit:
    """What one request may read and leave."""

    chain: KeyChain
    payer: Payer | None
    """None once a block has been refused, since later ones would be of no use without it."""
    partitions: tuple[str, ...] = ()
    """Those that it reads."""
    warmup: RunningWarmup | None = None
    public_keys: list[bytes] | None = None
    """They stand in for the chain's first keys, and are only read. None before the first match."""

    def keys(self, block_count: int) -> list[bytes]:
        public = self.public_keys or []
        return public[:block_count] + self.chain.keys[len(public) : block_count]


class Fence(BaseFence[list[bytes]]):
    def __init__(self, store: BlockStore, sizing: Sizing, now_s: Callable[[], float]) -> None:
        super().__init__(store.keeper, sizing, now_s)
        self.store = store
        self.sizing = sizing

    def permit_for(self, request: Req) -> Permit:
        terms = terms_of(request)
        seed = private_seed(request._user_cache_salt, request.cache_salt, request.extra_key)
        partitions = terms.readable_partitions if _is_plain_text(request) else ()
        if terms.warmup is None:
            payer = self._payer_of(terms.owner) if terms.owner else None
            return Permit(self._chain_from(seed), payer, partitions)
        if terms.partition is None or not partitions:
            return Permit(self._chain_from(seed), payer=None)
        # It borrows as a reader would, and goes on under keys that no other partition has.
        warmup = self._begin_warmup(terms.partition, terms.warmup, self._warmup_payer(terms))
        chain = self._chain_from(public_seed(self._namespace_of(terms.partition)))
        return Permit(chain, warmup.payer, partitions, warmup)

    def match(self, request: Req, permit: Permit, limit_tokens: int) -> list[bytes]:
        """The keys of the kept blocks that the request begins with."""
        if not _is_cacheable(request):
            return []
        permit.chain.extend(_key_tokens(request))
        # A public prompt may have lapsed since the last match.
        if permit.public_keys is None or not all(key in self.store for key in permit.public_keys):
            permit.public_keys = self._public_part(request, permit)
        return self.store.leading_hits(permit.keys(self.sizing.blocks_within(limit_tokens)))

    def keep(self, request: Req, permit: Permit, row: torch.Tensor, end_token: int) -> None:
        """Hands the request's new full blocks to the store. `row` has the slots of its tokens."""
        if permit.payer is None or not _is_cacheable(request):
            return
        if permit.warmup is not None:
            end_token = min(end_token, len(request.origin_input_ids))
        held = request.lock.blocks
        if len(held) < len(permit.public_keys or ()):
            # It asked to compute its public part itself, as for the prompt's log probabilities.
            return
        permit.chain.extend(_key_tokens(request))
        keys = permit.keys(self.sizing.blocks_within(end_token))
        while permit.payer is not None and len(held) < len(keys):
            start_token = self.sizing.tokens_in(len(held))
            held += self._keep_run(keys[len(held) :], row[start_token:], permit)
        request.kv.protect_prefix(self.sizing.tokens_in(len(held)))
        if permit.warmup is not None:
            self.keeper.pin(permit.warmup.pins, held)

    def end(self, request: Req, permit: Permit) -> None:
        """Called once SGLang has released the request's blocks, which it does to retract it too."""
        running = permit.warmup
        if running is None:
            return
        if not request.finished():
            self.keeper.unpin(running.pins, running.pins.blocks)
            return
        prompt = request.origin_input_ids
        block_count = self.sizing.blocks_within(len(prompt))
        keys = self.store.leading_hits(permit.keys(block_count))
        self.keeper.pin(running.pins, self.store.blocks_of(keys))
        pinned_tokens = self.sizing.tokens_in(len(keys))
        has_hung_up = isinstance(request.finished_reason, FINISH_ABORT)
        is_whole = len(keys) == block_count and not has_hung_up
        self._end_warmup(running, prompt[:pinned_tokens], keys, pinned_tokens, is_whole=is_whole)

    def _chain_from(self, seed: bytes) -> KeyChain:
        return KeyChain(seed, self.sizing.block_tokens)

    def _public_part(self, request: Req, permit: Permit) -> list[bytes]:
        """The rest keeps the keys that its salt made, which owe nothing to these."""
        prompt = request.origin_input_ids
        matches = self.public.matches(
            permit.partitions, prompt, is_warmup=permit.warmup is not None
        )
        if not matches:
            return []
        # SGLang always computes a prompt's last token. A warm-up need not keep it twice.
        most_tokens = len(prompt) if permit.warmup else len(prompt) - 1
        block_count = self.sizing.blocks_within(min(matches[0].equal_tokens, most_tokens))
        return self.store.leading_hits(matches[0].opening.keys[:block_count])

    def _keep_run(self, keys: list[bytes], slots: torch.Tensor, permit: Permit) -> list[int]:
        """Deals with the first keys that are all new, or all kept already. Returns their blocks."""
        assert permit.payer is not None
        store = self.store
        if twins := store.leading_hits(keys):
            # Another request of the domain computed them meanwhile. One copy serves both.
            blocks = store.acquire(twins)
            own_slots = slots[: self.sizing.tokens_in(len(blocks))]
            store.free_slots(own_slots.to(torch.int64, copy=True))
            own_slots.copy_(store.slots_of(blocks))
            return blocks

        new_keys = list(takewhile(lambda key: key not in store, keys))
        blocks = store.admit(new_keys, slots[: self.sizing.tokens_in(len(new_keys))], permit.payer)
        if len(blocks) < len(new_keys):
            permit.payer = None
        return blocks


def _key_tokens(request: Req) -> "array[int]":
    """SGLang may write proofs of an image's content among them."""
    tokens: array[int] = request.cache_key_token_ids(request.origin_input_ids + request.output_ids)
    return tokens


def _is_cacheable(request: Req) -> bool:
    """Otherwise its KV depends on more than the tokens before it and the namespace."""
    return (
        request.input_embeds is None
        and request.positional_embed_overrides is None
        and request.bidir_prefix_len < 0
    )


def _is_plain_text(request: Req) -> bool:
    """An adapter's id is part of the extra key."""
    return _is_cacheable(request) and not (request.extra_key or request.multimodal_inputs)
