"""The plugin's part in the process that serves HTTP and tokenizes."""

import asyncio
import json
import uuid
from typing import Any

from fastapi import HTTPException
from sglang.srt.entrypoints import http_server
from sglang.srt.entrypoints.openai import parallel_prompt_encode, serving_chat
from sglang.srt.managers.io_struct import RpcReqInput
from sglang.srt.runtime_context import get_parallel

from kvfence_cache.actions import Reply
from kvfence_cache.refusal import CannotFence
from kvfence_cache.relay import add_routes
from kvfence_cache.word_cache import close_word_cache
from kvfence_sglang.calls import CONTROL_METHOD
from kvfence_sglang.grammars import forget_tool_schemas

CALL_TIMEOUT_S = 60
MAX_PENDING_CALLS = 256


def fence_frontend(tokenizer_manager: Any) -> None:
    close_word_cache()
    forget_tool_schemas()
    forget_rendered_prompts()
    add_routes(
        http_server.app, lambda: get_parallel().num_dp_ranks, Schedulers(tokenizer_manager).ask
    )


def forget_rendered_prompts() -> None:
    """SGLang remembers the tokens of recent chats and of single messages, whatever their salts."""
    for module, limit in (
        (serving_chat, "_CHAT_TEMPLATE_CACHE_MAX_SIZE"),
        (parallel_prompt_encode, "_SEGMENT_CACHE_MAX_TOKENS"),
    ):
        if not hasattr(module, limit):
            raise CannotFence(f"SGLang's {limit} is missing")
        setattr(module, limit, 0)


class Schedulers:
    def __init__(self, tokenizer_manager: Any) -> None:
        self._tokenizer_manager = tokenizer_manager
        self._pending: set[asyncio.Future[Any]] = set()

    async def ask(self, rank: int, action: str, body: bytes) -> Reply:
        if len(self._pending) >= MAX_PENDING_CALLS:
            raise HTTPException(503, "too many calls are waiting for the scheduler")
        # A call's parameters cannot be bytes, and Latin-1 has a character for each.
        parameters = {"rank": rank, "action": action, "body": body.decode("latin-1")}
        call = RpcReqInput(rid=uuid.uuid4().hex, method=CONTROL_METHOD, parameters=parameters)
        self._tokenizer_manager.auto_create_handle_loop()
        sent = asyncio.ensure_future(self._tokenizer_manager.rpc_communicator(call))
        self._pending.add(sent)
        sent.add_done_callback(self._pending.discard)
        # It is never cancelled, because SGLang would give its replies to the next call.
        await asyncio.wait([sent], timeout=CALL_TIMEOUT_S)
        for output in sent.result() if sent.done() else ():
            if output.rid == call.rid and output.message:
                reply: Reply = json.loads(output.message)
                return reply
        raise HTTPException(503, "the scheduler did not answer")
