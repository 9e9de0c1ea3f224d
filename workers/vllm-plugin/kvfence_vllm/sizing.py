"""How much of vLLM's pool is kept, and how budgets in tokens become blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from kvfence_cache.refusal import CannotFence

MIN_PROBE_TOKENS = 192
MIN_PROBE_BLOCKS = 4
PROBE_SHARE = 1 / 256
"""On a large pool, this leaves room for many gateways to probe at once."""
HEADROOM_SHARE = 1 / 8
"""Of what could be kept, this much is always left for a new public prompt to overdraw."""


@dataclass(frozen=True)
class Sizing:
    block_tokens: int
    """The length at which every kind of layer has a block boundary."""
    blocks_per_token: Fraction
    """If each group of layers keeps every block. Window and Mamba layers need fewer."""
    kept_blocks: int
    """For public prompts and callers."""
    probe_blocks: int
    """Reserved for the gateway's probes, so that a full cache cannot fail them."""
    ceiling_blocks: int
    """Keeping more than this could leave a request of full length waiting for ever."""

    def blocks_within(self, tokens: int) -> int:
        return tokens * self.blocks_per_token.numerator // self.blocks_per_token.denominator

    def blocks_covering(self, tokens: int) -> int:
        return -self.blocks_within(-tokens)

    def tokens_in(self, blocks: int) -> int:
        return math.floor(blocks / self.blocks_per_token)


def size_pool(
    pool_blocks: int, request_blocks: int, group_block_tokens: Sequence[int], kept_share: float
) -> Sizing:
    """`request_blocks` is the most that one request can hold at once."""
    block_tokens = math.lcm(*group_block_tokens)
    blocks_per_token = sum((Fraction(1, tokens) for tokens in group_block_tokens), Fraction())
    probe_tokens = max(MIN_PROBE_TOKENS, MIN_PROBE_BLOCKS * block_tokens)
    probe_blocks = max(math.ceil(probe_tokens * blocks_per_token), int(PROBE_SHARE * pool_blocks))
    ceiling_blocks = pool_blocks - request_blocks
    most_blocks = int((1 - HEADROOM_SHARE) * (ceiling_blocks - probe_blocks))
    kept_blocks = min(int(kept_share * pool_blocks), most_blocks)
    if kept_blocks <= 0:
        raise CannotFence(
            f"a KV cache of {pool_blocks} blocks has none to keep, after {request_blocks} for a "
            f"request of full length and {probe_blocks} for probes. Lower --max-model-len, or "
            "give the cache more memory"
        )
    return Sizing(block_tokens, blocks_per_token, kept_blocks, probe_blocks, ceiling_blocks)
