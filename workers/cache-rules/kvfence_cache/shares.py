"""How much of an engine's pool is kept, and how much is left for running requests."""

from dataclasses import dataclass

from kvfence_cache.refusal import CannotFence

MIN_PROBE_TOKENS = 192
MIN_PROBE_BLOCKS = 4
PROBE_SHARE = 1 / 256
"""On a large pool, this leaves room for many gateways to probe at once."""
HEADROOM_SHARE = 1 / 8
"""Of what could be kept, this much is always left for a new public prompt to overdraw."""


@dataclass(frozen=True)
class Shares:
    kept_blocks: int
    """For public prompts and callers."""
    probe_blocks: int
    """Reserved for the gateway's probes, so that a full cache cannot fail them."""
    ceiling_blocks: int
    """Keeping more than this could leave a request of full length waiting for ever."""


def probe_tokens_for(block_tokens: int) -> int:
    return max(MIN_PROBE_TOKENS, MIN_PROBE_BLOCKS * block_tokens)


def divide_pool(
    pool_blocks: int, kept_share: float, *, request_blocks: int, probe_blocks: int, length_flag: str
) -> Shares:
    """`request_blocks` and `probe_blocks` are the most that one request and one probe hold."""
    probe_blocks = max(probe_blocks, int(PROBE_SHARE * pool_blocks))
    ceiling_blocks = pool_blocks - request_blocks
    most_blocks = int((1 - HEADROOM_SHARE) * (ceiling_blocks - probe_blocks))
    kept_blocks = min(int(kept_share * pool_blocks), most_blocks)
    if kept_blocks <= 0:
        raise CannotFence(
            f"a KV cache of {pool_blocks} blocks has none to keep, after {request_blocks} for a "
            f"request of full length and {probe_blocks} for probes. Lower {length_flag}, or "
            "give the cache more memory"
        )
    return Shares(kept_blocks, probe_blocks, ceiling_blocks)
