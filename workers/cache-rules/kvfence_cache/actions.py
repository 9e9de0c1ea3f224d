"""Answers the gateway's questions and orders, in the scheduler's process and between its steps."""

from collections.abc import Callable
from typing import Any

import msgspec

from kvfence_cache.base_fence import BaseFence
from kvfence_cache.messages import PROTOCOL_VERSION, Purge, Release, Renewal, Reserves
from kvfence_cache.partition import Opening

Reply = dict[str, Any]


def answer(fence: BaseFence[Any], action: str, body: bytes) -> Reply:
    """A reply with `error` refuses the body."""
    # An idle engine takes no steps, so this is also what expires its blocks.
    fence.expire()
    try:
        return ACTIONS[action](fence, body)
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        return {"error": {"message": str(error)}}


def _status(fence: BaseFence[Any], _body: bytes) -> Reply:
    return {"protocol": PROTOCOL_VERSION, **fence.status()}


def _openings(fence: BaseFence[Any], _body: bytes) -> Reply:
    return {"pinnedTokens": _pinned_tokens(fence.public.in_group(None))}


def _renew(fence: BaseFence[Any], body: bytes) -> Reply:
    held = fence.renew(msgspec.json.decode(body, type=Renewal))
    return {"held": {group: _pinned_tokens(openings) for group, openings in held.items()}}


def _release(fence: BaseFence[Any], body: bytes) -> Reply:
    fence.release(msgspec.json.decode(body, type=Release).groups)
    return {}


def _pinned_tokens(openings: list[Opening[Any]]) -> dict[str, int]:
    return {each.name: each.pinned_tokens for each in openings}


def _set_reserves(fence: BaseFence[Any], body: bytes) -> Reply:
    fence.set_reserves(msgspec.json.decode(body, type=Reserves).reserves)
    return {}


def _purge(fence: BaseFence[Any], body: bytes) -> Reply:
    return {"freedBlocks": fence.purge(msgspec.json.decode(body, type=Purge))}


ACTIONS: dict[str, Callable[[BaseFence[Any], bytes], Reply]] = {
    "status": _status,
    "openings": _openings,
    "reserves": _set_reserves,
    "purge": _purge,
    "renew": _renew,
    "release": _release,
}
