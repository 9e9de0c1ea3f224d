"""Gives SGLang's scheduler a clock that its ranks share, and has it answer the gateway."""

import functools
import json
import time
from typing import Any

from sglang.srt.managers.io_struct import RpcReqInput, RpcReqOutput
from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.runtime_context import get_parallel

from kvfence_cache.actions import answer
from kvfence_cache.settings import Settings
from kvfence_cache.word_cache import close_word_cache
from kvfence_sglang.calls import CONTROL_METHOD, TICK_METHOD
from kvfence_sglang.grammars import fence_grammars

TICK_INTERVAL_S = 0.1


def fence_scheduler(settings: Settings) -> None:
    """SGLang builds its cache before the parts of the scheduler that are changed here."""
    close_word_cache()
    fence_grammars(settings.idle_ttl_s)
    _send_ticks()
    _handle_calls()


def _send_ticks() -> None:
    """SGLang polls for timeouts on the first tensor-parallel rank, and broadcasts the result."""
    poll = Scheduler._poll_timeout_aborts
    next_tick_at_s = 0.0

    @functools.wraps(poll)
    def poll_with_tick(scheduler: Any) -> list[Any]:
        nonlocal next_tick_at_s
        messages: list[Any] = poll(scheduler)
        now_s = time.monotonic()
        if now_s >= next_tick_at_s:
            next_tick_at_s = now_s + TICK_INTERVAL_S
            messages.append(RpcReqInput(method=TICK_METHOD, parameters={"now_s": now_s}))
        return messages

    Scheduler._poll_timeout_aborts = poll_with_tick


def _handle_calls() -> None:
    handle = Scheduler.handle_rpc_request

    @functools.wraps(handle)
    def handle_with_fence(scheduler: Any, call: RpcReqInput) -> RpcReqOutput | None:
        cache = scheduler.tree_cache
        if call.method == TICK_METHOD:
            cache.now_s = call.parameters["now_s"]
            cache.fence.expire()
            return None
        if call.method != CONTROL_METHOD:
            return handle(scheduler, call)

        message = ""
        if call.parameters["rank"] == _data_parallel_rank():
            if call.parameters["action"] == "release":
                cache.note_waiting(scheduler.waiting_queue)
            body = call.parameters["body"].encode("latin-1")
            reply = answer(cache.fence, call.parameters["action"], body)
            message = json.dumps(reply)
        return RpcReqOutput(rid=call.rid, success=True, message=message)

    Scheduler.handle_rpc_request = handle_with_fence


def _data_parallel_rank() -> int:
    """Ranks are either whole replicas, or groups that share the experts."""
    parallel = get_parallel()
    return int(parallel.attn_dp_rank if parallel.attn_dp_enabled else parallel.dp_rank or 0)
