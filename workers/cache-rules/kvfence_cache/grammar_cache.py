"""Compiled grammars, each kept for one domain and paid for by its party."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from kvfence_cache.ledger import Ledger, Path
from kvfence_cache.messages import Owner

TENANT_SHARE = 1 / 4
PARTY_SHARE = 1 / 8
MIN_ENTRY_BYTES = 64 * 1024
"""Bounds the number of entries."""


@dataclass(frozen=True)
class Holder:
    """The domain that may reuse a grammar, and the tenant and party that it counts against."""

    salt: str | None
    path: Path

    @classmethod
    def of(cls, salt: str | None, owner: Owner | None) -> "Holder":
        return cls(salt, (owner.accounts[0].id, owner.party) if owner else ("", ""))


@dataclass
class _Entry:
    grammar: object
    path: Path
    size_bytes: int
    used_at_s: float


class GrammarCache:
    """A party evicts only its own grammars. vLLM compiles on several threads."""

    def __init__(self, capacity_bytes: int, idle_ttl_s: float, now_s: Callable[[], float]) -> None:
        self._ledger = Ledger(capacity_bytes)
        self._caps = (int(TENANT_SHARE * capacity_bytes), int(PARTY_SHARE * capacity_bytes))
        self._idle_ttl_s = idle_ttl_s
        self._now_s = now_s
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, holder: Holder, source: Hashable) -> object | None:
        with self._lock:
            self._expire()
            entry = self._entries.get((holder, source))
            if entry is None:
                return None
            entry.used_at_s = self._now_s()
            self._entries.move_to_end((holder, source))
            return entry.grammar

    def put(self, holder: Holder, source: Hashable, grammar: object, size_bytes: int) -> None:
        """Keeps nothing if the party has no room, even without its older grammars."""
        with self._lock:
            if (holder, source) in self._entries or size_bytes > min(self._caps):
                return
            own = [key for key, entry in self._entries.items() if entry.path == holder.path]
            while self._ledger.room_for(holder.path, self._caps) < size_bytes:
                if not own:
                    return
                self._drop(own.pop(0))
            self._ledger.charge(holder.path, size_bytes)
            self._entries[holder, source] = _Entry(grammar, holder.path, size_bytes, self._now_s())

    def _expire(self) -> None:
        while self._entries:
            key, oldest = next(iter(self._entries.items()))
            if self._now_s() - oldest.used_at_s < self._idle_ttl_s:
                return
            self._drop(key)

    def _drop(self, key: Hashable) -> None:
        entry = self._entries.pop(key)
        self._ledger.charge(entry.path, -entry.size_bytes)
