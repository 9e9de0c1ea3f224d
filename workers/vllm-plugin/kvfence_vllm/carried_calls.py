"""Answers control calls that arrive inside a completion request, as with vLLM's Rust frontend.

The call is in `vllm_xargs`, and the reply is the choice's `stop_reason`. The model does not run.
"""

import hmac
import json
import os
from collections.abc import Sequence
from typing import Any

import msgspec

from kvfence_cache.actions import ACTIONS, Reply, answer

CALL_FIELD = "kvfence_call"
KEYS_VARIABLE = "KVFENCE_ENGINE_API_KEYS"
"""How the process that reads `--api-key` tells the engines that it starts."""


class Call(msgspec.Struct, frozen=True):
    action: str
    body: str
    signature: str
    """Some of vLLM's routes generate without the API key, so a call must itself prove the key."""


def accept_keys(keys: Sequence[str]) -> None:
    os.environ[KEYS_VARIABLE] = json.dumps(keys)


def install() -> None:
    from vllm.v1.engine import (
        EngineCoreOutput,
        EngineCoreOutputs,
        EngineCoreRequestType,
        FinishReason,
    )
    from vllm.v1.engine.core import EngineCoreProc

    handle = EngineCoreProc._handle_client_request

    def handle_or_answer(core: Any, kind: Any, message: Any) -> None:
        request = message[0] if kind == EngineCoreRequestType.ADD else None
        extra_args = request and request.sampling_params and request.sampling_params.extra_args
        if request is None or not extra_args or CALL_FIELD not in extra_args:
            handle(core, kind, message)
            return
        reply = json.dumps(answer_call(core.scheduler, extra_args[CALL_FIELD]))
        output = EngineCoreOutput(
            request.request_id, [], finish_reason=FinishReason.STOP, stop_reason=reply
        )
        outputs = EngineCoreOutputs(finished_requests={request.request_id}, outputs=[output])
        core.output_queue.put_nowait((request.client_index, outputs))

    EngineCoreProc._handle_client_request = handle_or_answer


def answer_call(scheduler: Any, text: Any) -> Reply:
    """Anyone who reaches the engine can send this, so nothing in it may raise."""
    try:
        call = msgspec.json.decode(text, type=Call)
    except (ValueError, msgspec.DecodeError, RecursionError, TypeError):
        return _refusal(400, "the call is malformed")
    if not any(_is_signed(call, key) for key in json.loads(os.environ.get(KEYS_VARIABLE, "[]"))):
        return _refusal(401, "the call is not signed with the server's API key")
    if call.action not in ACTIONS:
        return _refusal(404, "the plugin has no such action")
    return answer(scheduler.fence, call.action, call.body.encode())


def _is_signed(call: Call, key: str) -> bool:
    expected = hmac.new(key.encode(), f"{call.action}\n{call.body}".encode(), "sha256").hexdigest()
    return hmac.compare_digest(expected.encode(), call.signature.encode())


def _refusal(status: int, message: str) -> Reply:
    return {"error": {"message": message, "status": status}}
