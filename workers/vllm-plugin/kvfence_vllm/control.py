"""Brings the gateway's questions and orders to the fence, in the engine's process."""

from typing import Any

from kvfence_cache.actions import Reply, answer

UTILITY_METHOD = "kvfence_control"


def install() -> None:
    """vLLM's API process can call any method of its `EngineCore`, but none of its scheduler."""
    from vllm.v1.engine.core import EngineCore

    def control(core: Any, action: str, body: bytes) -> Reply:
        return answer(core.scheduler.fence, action, body)

    setattr(EngineCore, UTILITY_METHOD, control)
