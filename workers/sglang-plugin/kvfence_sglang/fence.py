"""Applies the gateway's terms to each request: which blocks it may read, and which it may leave."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch
from sglang.srt.managers.req import Req

from kvfence_cache.base_fence import BaseFence
from kvfence_cache.keeper import OPERATOR, Payer
from kvfence_cache.messages import Warmup
from kvfence_cache.public import Opening
from kvfence_sglang.keys import PUBLIC_SEED, KeyChain, private_seed
from kvfence_sglang.sizing import Sizing
from kvfence_sglang.store import BlockStore
from kvfence_sglang.terms import terms_of


@dataclass
class Permit:
    """What one request may read and leave."""

    chain: KeyChain
    payer: Payer | None
    """None once a block has been refused, since later ones would be of no use without it."""
    partition: str | None = None
    warmup: Warmup | None = None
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
        payer = self._payer_of(terms.owner) if terms.owner else None
        seed = private_seed(request._user_cache_salt, request.cache_salt, request.extra_key)
        if terms.partition is None or not _is_plain_text(request):
            return Permit(self._chain_from(seed), payer)
        if terms.warmup is None:
            return Permit(self._chain_from(seed), payer, terms.partition)
        chain = self._chain_from(PUBLIC_SEED)
        return Permit(chain, OPERATOR, terms.partition, terms.warmup, public_keys=[])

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

    def register(self, request: Req, permit: Permit) -> None:
        """Pins what a warm-up has left."""
        if permit.partition is None or permit.warmup is None:
            return
        prompt = request.origin_input_ids
        keys = self.store.leading_hits(permit.keys(self.sizing.blocks_within(len(prompt))))
        if not keys:
            return
        opening = Opening(
            name=permit.warmup.opening,
            tokens=np.array(prompt, dtype=np.int32),
            keys=keys,
            pinned_tokens=self.sizing.tokens_in(len(keys)),
            lapses_at_s=self._now_s() + permit.warmup.ttl_ms / 1000,
        )
        self.public.register(permit.partition, opening, set(self.store.blocks_of(keys)))

    def _chain_from(self, seed: bytes) -> KeyChain:
        return KeyChain(seed, self.sizing.block_tokens)

    def _public_part(self, request: Req, permit: Permit) -> list[bytes]:
        """The rest keeps the keys that its salt made, which owe nothing to these."""
        if permit.partition is None:
            return []
        prompt = request.origin_input_ids
        # SGLang always computes a prompt's last token.
        parts = [
            opening.keys[: self.sizing.blocks_within(min(equal_tokens, len(prompt) - 1))]
            for equal_tokens, opening in self.public.matches(permit.partition, prompt)
        ]
        parts.sort(key=len)
        return self.store.leading_hits(parts[-1]) if parts else []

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
