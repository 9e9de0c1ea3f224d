"""The gateway's way to a plugin. Both engines ask for their API key on routes under `/v1`."""

from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from kvfence_cache.actions import Reply

METHODS = {
    "status": "GET",
    "openings": "GET",
    "reserves": "POST",
    "purge": "POST",
    "renew": "POST",
    "release": "POST",
}
MAX_BODY_BYTES = 16 * 1024 * 1024

Ask = Callable[[int, str, bytes], Awaitable[Reply]]
"""Takes an action and its body to the scheduler of one data-parallel rank."""


def add_routes(app: FastAPI, count_ranks: Callable[[], int], ask: Ask) -> None:
    async def relay(action: str, request: Request) -> JSONResponse:
        """Each data-parallel rank has a pool of its own, so a call goes to one of them."""
        if METHODS.get(action) != request.method:
            return _refusal(404, "the plugin has no such route")
        rank = request.headers.get("x-data-parallel-rank", "0")
        if rank not in map(str, range(count_ranks())):
            return _refusal(400, "the server has no such data-parallel rank")

        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return _refusal(413, f"the body is larger than {MAX_BODY_BYTES} bytes")
        reply = await ask(int(rank), action, bytes(body))
        return JSONResponse(reply, status_code=400 if "error" in reply else 200)

    app.add_api_route("/v1/kvfence/{action}", relay, methods=["GET", "POST"])


def _refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": {"message": message}}, status_code=status)
