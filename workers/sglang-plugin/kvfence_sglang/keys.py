"""The keys of a request's blocks. Each is a SHA-256 hash of its namespace and all tokens so far."""

import hashlib
import json
from array import array


def seed_of(*namespace: str | None) -> bytes:
    return hashlib.sha256(json.dumps(namespace).encode()).digest()


PUBLIC_SEED = seed_of("public")
"""No salt leads here, so it need not be secret, and every tensor-parallel rank has the same."""


def private_seed(salt: str | None, engine_salt: str | None, extra_key: str | None) -> bytes:
    """SGLang adds images to its own salt, and the adapter to the extra key."""
    return seed_of("private", salt, engine_salt, extra_key)


class KeyChain:
    def __init__(self, seed: bytes, block_tokens: int, lookahead_tokens: int) -> None:
        """An EAGLE drafter's KV depends on the next token too, so a key then covers one more."""
        self.keys: list[bytes] = []
        self._last = seed
        self._block_tokens = block_tokens
        self._lookahead_tokens = lookahead_tokens

    def blocks_in(self, token_count: int) -> int:
        return max(0, token_count - self._lookahead_tokens) // self._block_tokens

    def extend(self, tokens: "array[int]") -> None:
        """Takes all of the request's tokens, including those that it has seen before."""
        span_tokens = self._block_tokens + self._lookahead_tokens
        for index in range(len(self.keys), self.blocks_in(len(tokens))):
            start = index * self._block_tokens
            block = tokens[start : start + span_tokens].tobytes()
            self._last = hashlib.sha256(self._last + block).digest()
            self.keys.append(self._last)
