"""How much of vLLM's pool is kept, and how budgets in tokens become blocks."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction

from kvfence_cache.shares import Shares, divide_pool, probe_tokens_for
from kvfence_vllm.layers import LayerGroup


@dataclass(frozen=True)
class Sizing(Shares):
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

    shares = divide_pool(
        pool_blocks,
        kept_share,
        request_blocks=request_blocks,
        probe_blocks=math.ceil(probe_tokens_for(block_tokens) * blocks_per_short_token),
        length_flag="--max-model-len",
    )
    return Sizing(
        **vars(shares),
        block_tokens=block_tokens,
        blocks_per_token=blocks_per_token,
        blocks_per_short_token=blocks_per_short_token,
        checkpoint_tokens=checkpoint_tokens,
    )


def _blocks_per_token(groups: Collection[LayerGroup]) -> Fraction:
    return sum((Fraction(1, group.block_tokens) for group in groups), Fraction())
