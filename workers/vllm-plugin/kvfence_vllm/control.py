"""Answers the gateway's questions and orders, in the engine's process and between its steps."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from kvfence_cache.messages import PROTOCOL_VERSION, Purge, Reserves

if TYPE_CHECKING:
    from kvfence_vllm.scheduler import FencedScheduler

UTILITY_METHOD = "kvfence_control"

Reply = dict[str, Any]


def install() -> None:
    """vLLM's API process can call any method of its `EngineCore`, but none of its scheduler."""
    from vllm.v1.engine.core import EngineCore

    def control(core: Any, action: str, body: bytes) -> Reply:
        return answer(core.scheduler, action, body)

    setattr(EngineCore, UTILITY_METHOD, control)


def answer(scheduler: "FencedScheduler", action: str, body: bytes) -> Reply:
    """A reply with `error` refuses the body."""
    # An idle engine takes no steps, so this is also what expires its blocks.
    scheduler.fence.expire()
    try:
        return ACTIONS[action](scheduler, body)
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        return {"error": {"message": str(error)}}


def _status(scheduler: "FencedScheduler", _body: bytes) -> Reply:
    fence = scheduler.fence
    sizing, keeper = fence.sizing, fence.pool.keeper
    status: Reply = {
        "protocol": PROTOCOL_VERSION,
        "instanceId": fence.instance_id,
        "blockTokens": sizing.block_tokens,
        "keptTokens": sizing.tokens_in(sizing.kept_blocks),
        "checkpoint": {"tokens": sizing.checkpoint_tokens, "maxFactor": sizing.short_factor},
        "publicTokens": sizing.tokens_in(keeper.public_blocks),
        "usedTokens": sizing.tokens_in(len(keeper.batches)),
        "hasExternalTier": bool(scheduler.unfenced_tiers),
        "fencesText": True,
        "adapterLoads": fence.adapters.load_count,
    }
    if scheduler.unfenced_tiers:
        status["externalTier"] = ", ".join(scheduler.unfenced_tiers)
    if tier := fence.tier:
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


def _openings(scheduler: "FencedScheduler", _body: bytes) -> Reply:
    return {"pinnedTokens": {each.name: each.pinned_tokens for each in scheduler.fence.public}}


def _set_reserves(scheduler: "FencedScheduler", body: bytes) -> Reply:
    scheduler.fence.set_reserves(msgspec.json.decode(body, type=Reserves).reserves)
    return {}


def _purge(scheduler: "FencedScheduler", body: bytes) -> Reply:
    purge = msgspec.json.decode(body, type=Purge)
    freed_blocks = scheduler.fence.pool.keeper.purge(purge.tags, purge.revision)
    if tier := scheduler.fence.tier:
        freed_blocks += tier.keeper.purge(purge.tags, purge.revision) * tier.chunk_blocks
    return {"freedBlocks": freed_blocks}


ACTIONS: dict[str, Callable[["FencedScheduler", bytes], Reply]] = {
    "status": _status,
    "openings": _openings,
    "reserves": _set_reserves,
    "purge": _purge,
}
