"""Adds the plugin's routes to vLLM's Python frontend."""

from argparse import Namespace
from typing import Any

from fastapi import FastAPI

from kvfence_cache.actions import Reply
from kvfence_cache.refusal import CannotFence
from kvfence_cache.relay import add_routes
from kvfence_vllm.control import UTILITY_METHOD

SCHEDULER = "kvfence_vllm.scheduler.FencedScheduler"


class Routes:
    name = "kvfence"
    required_tasks = ("generate",)

    def __init__(self) -> None:
        self._core_client: Any = None

    def attach_router(self, app: FastAPI) -> None:
        add_routes(app, lambda: len(self._core_client.core_engines), self._ask)

    async def init_state(self, engine_client: Any, state: Any, args: Namespace) -> None:
        check_scheduler(engine_client.vllm_config.scheduler_config.scheduler_cls)
        self._core_client = engine_client.engine_core

    async def _ask(self, rank: int, action: str, body: bytes) -> Reply:
        client = self._core_client
        reply: Reply = await client._call_utility_async(
            UTILITY_METHOD, action, body, engine=client.core_engines[rank]
        )
        return reply


def check_scheduler(name: object) -> None:
    if name != SCHEDULER:
        raise CannotFence(f"VLLM_PLUGINS lists kvfence, which needs --scheduler-cls {SCHEDULER}")
