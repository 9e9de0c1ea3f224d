"""Tells one load of a LoRA adapter from the next. vLLM's keys hold only its name and path."""

import functools
from collections import Counter
from typing import Any

from vllm.lora.request import LoRARequest


class Adapters:
    def __init__(self) -> None:
        self._loads: Counter[str] = Counter()
        self.load_count = 0
        """Of all adapters. When it changes, the gateway registers its prompts again."""

    def note_load(self, adapter: LoRARequest) -> None:
        self._loads[adapter.lora_name] += 1
        self.load_count += 1

    def is_reloaded(self, adapter: LoRARequest) -> bool:
        return self._loads[adapter.lora_name] > 1

    def version_of(self, adapter: LoRARequest) -> str:
        """Requests with equal versions run on equal weights."""
        loads = self._loads[adapter.lora_name]
        return f"{prefix_of(adapter)}{adapter.lora_int_id} {loads} {adapter.lora_path}\0"


def prefix_of(adapter: LoRARequest) -> str:
    """What every version of an adapter begins with, and no version of another."""
    return f"\0{adapter.lora_name}\0"


@functools.cache
def watch_loads() -> None:
    """vLLM tells its workers of a new adapter, but not its scheduler."""
    from vllm.v1.engine.core import EngineCore

    add_lora = EngineCore.add_lora

    def add_and_note(self: Any, lora_request: LoRARequest) -> bool:
        try:
            return bool(add_lora(self, lora_request))
        finally:
            # Even a load that failed may have changed the weights on some workers.
            if fence := getattr(self.scheduler, "fence", None):
                fence.note_adapter_load(lora_request)

    EngineCore.add_lora = add_and_note
