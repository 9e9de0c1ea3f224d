"""How much of vLLM's pool is kept, and how budgets in tokens become blocks."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction

from kvfence_cache.refusal import CannotFence
from kvfence_vllm.layers import LayerGroup

MIN_PROBE_TOKENS = 192
MIN_PROBE_BLOCKS = 4
PROBE_SHARE = 1 / 256
"""On a large pool, this leaves room for many gateways to probe at once."""
HEADROOM_SHARE = 1 / 8
"""Of what could be kept, this much is always left for a new public prompt to overdraw."""


@dataclass(frozen=True)
class Sizing:
    """Room is counted in tokens of the layers that keep every token.

    A conversation takes its length, plus `checkpoint_tokens` for the other layers. A short one
    takes less, since it cannot have more than `blocks_per_short_token` for each token.
    """

    block_tokens: int
    """The length at which every kind of layer has a block boundary."""
    blocks_per_token: Fraction
    blocks_per_short_token: Fraction
    """If every group of layers keeps every block."""
    checkpoint_tokens: int
    kept_blocks: int
    """For public prompts and callers."""
    probe_blocks: int
    """Reserved for the gateway's probes, so that a full cache cannot fail them."""
    ceiling_blocks: int
    """Keeping more than this could leave a request of full length waiting for ever."""

    def blocks_within(self, tokens: int) -> int:
        """For a cap that holds a conversation of this length."""
        return math.floor(self._blocks_of(tokens))

    def blocks_covering(self, tokens: int) -> int:
        """For a reserve that holds a conversation of this length."""
        return math.ceil(self._blocks_of(tokens))

    def tokens_in(self, blocks: int) -> int:
        return math.floor(blocks / self.blocks_per_token)

    @property
    def short_factor(self) -> int:
        """No conversation takes more room than this many times its length."""
        return math.ceil(self.blocks_per_short_token / self.blocks_per_token)

    def _blocks_of(self, tokens: int) -> Fraction:
        long_blocks = (tokens + self.checkpoint_tokens) * self.blocks_per_token
        return min(long_blocks, tokens * self.blocks_per_short_token)


def size_pool(
    pool_blocks: int, request_blocks: int, groups: Collection[LayerGroup], kept_share: float
) -> Sizing:
    """`request_blocks` is the most that one request can hold at once."""
    block_tokens = math.lcm(*(group.manager.scheduler_block_size for group in groups))
    # With no layer that keeps every token, nothing else could give a token a size.
    growing = [group for group in groups if group.checkpoint_blocks is None] or groups
    blocks_per_token, blocks_per_short_token = _blocks_per_token(growing), _blocks_per_token(groups)
    checkpoint_blocks = sum(each.checkpoint_blocks or 0 for each in groups if each not in growing)
    checkpoint_tokens = block_tokens * math.ceil(
        checkpoint_blocks / (block_tokens * blocks_per_token)
    )

    probe_tokens = max(MIN_PROBE_TOKENS, MIN_PROBE_BLOCKS * block_tokens)
    probe_blocks = max(
        math.ceil(probe_tokens * blocks_per_short_token), int(PROBE_SHARE * pool_blocks)
    )
    ceiling_blocks = pool_blocks - request_blocks
    most_blocks = int((1 - HEADROOM_SHARE) * (ceiling_blocks - probe_blocks))
    kept_blocks = min(int(kept_share * pool_blocks), most_blocks)
    if kept_blocks <= 0:
        raise CannotFence(
            f"a KV cache of {pool_blocks} blocks has none to keep, after {request_blocks} for a "
            f"request of full length and {probe_blocks} for probes. Lower --max-model-len, or "
            "give the cache more memory"
        )
    return Sizing(
        block_tokens,
        blocks_per_token,
        blocks_per_short_token,
        checkpoint_tokens,
        kept_blocks,
        probe_blocks,
        ceiling_blocks,
    )


def _blocks_per_token(groups: Collection[LayerGroup]) -> Fraction:
    return sum((Fraction(1, group.block_tokens) for group in groups), Fraction())
