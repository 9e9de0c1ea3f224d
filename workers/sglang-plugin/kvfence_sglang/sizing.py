"""Groups SGLang's pages into blocks, in which budgets are counted."""

import math
from dataclasses import dataclass

from kvfence_cache.shares import Shares, divide_pool, probe_tokens_for

MIN_BLOCK_TOKENS = 16
"""A page is one token by default, and accounts for single tokens would slow the scheduler."""
SPARE_BLOCKS = 4
"""For the pages that SGLang holds back when it admits a request, or fills a step ahead."""


@dataclass(frozen=True)
class Sizing(Shares):
    block_tokens: int
    pool_blocks: int

    def blocks_within(self, tokens: int) -> int:
        return tokens // self.block_tokens

    def blocks_covering(self, tokens: int) -> int:
        return -self.blocks_within(-tokens)

    def tokens_in(self, blocks: int) -> int:
        return blocks * self.block_tokens


def size_pool(pool_tokens: int, page_tokens: int, context_tokens: int, kept_share: float) -> Sizing:
    block_tokens = math.ceil(MIN_BLOCK_TOKENS / page_tokens) * page_tokens
    pool_blocks = pool_tokens // block_tokens
    shares = divide_pool(
        pool_blocks,
        kept_share,
        request_blocks=math.ceil(context_tokens / block_tokens) + SPARE_BLOCKS,
        probe_blocks=math.ceil(probe_tokens_for(block_tokens) / block_tokens),
        length_flag="--context-length",
    )
    return Sizing(**vars(shares), block_tokens=block_tokens, pool_blocks=pool_blocks)
