"""The gateway's way to the plugin. Routes under `/v1` need the server's API key."""

from argparse import Namespace
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from kvfence_cache.refusal import CannotFence
from kvfence_vllm.control import UTILITY_METHOD

SCHEDULER = "kvfence_vllm.scheduler.FencedScheduler"
METHODS = {"status": "GET", "openings": "GET", "reserves": "POST", "purge": "POST"}
MAX_BODY_BYTES = 16 * 1024 * 1024


class Routes:
    name = "kvfence"
    required_tasks = ("generate",)

    def __init__(self) -> None:
        self._core_client: Any = None

    def attach_router(self, app: FastAPI) -> None:
        app.add_api_route("/v1/kvfence/{action}", self._relay, methods=["GET", "POST"])

    async def init_state(self, engine_client: Any, state: Any, args: Namespace) -> None:
        check_scheduler(engine_client.vllm_config.scheduler_config.scheduler_cls)
        self._core_client = engine_client.engine_core

    async def _relay(self, action: str, request: Request) -> JSONResponse:
        """Each data-parallel rank has a pool of its own, so a call goes to one of them."""
        if METHODS.get(action) != request.method:
            return _refusal(404, "the plugin has no such route")
        engines = {str(rank): each for rank, each in enumerate(self._core_client.core_engines)}
        engine = engines.get(request.headers.get("x-data-parallel-rank", "0"))
        if engine is None:
            return _refusal(400, "the server has no such data-parallel rank")

        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return _refusal(413, f"the body is larger than {MAX_BODY_BYTES} bytes")
        reply = await self._core_client._call_utility_async(
            UTILITY_METHOD, action, bytes(body), engine=engine
        )
        return JSONResponse(reply, status_code=400 if "error" in reply else 200)


def check_scheduler(name: object) -> None:
    if name != SCHEDULER:
        raise CannotFence(f"VLLM_PLUGINS lists kvfence, which needs --scheduler-cls {SCHEDULER}")


def _refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": {"message": message}}, status_code=status)
