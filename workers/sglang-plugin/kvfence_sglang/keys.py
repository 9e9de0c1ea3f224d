"""The keys of a request's blocks. Each is a SHA-256 hash of its namespace and all tokens so far."""

import hashlib
import json
from array import array


def seed_of(*namespace: str | None) -> bytes:
    return hashlib.sha256(json.dumps(namespace).encode()).digest()


def public_seed(namespace: str) -> bytes:
    """No salt leads here, so it need not be secret, and every tensor-parallel rank has the same."""
    return seed_of("public", namespace)


def private_seed(salt: str | None, engine_salt: str | None, extra_key: str | None) -> bytes:
    """SGLang adds images to its own salt, and the adapter to the extra key."""
    return seed_of("private", salt, engine_salt, extra_key)


class KeyChain:
    def __init__(self, seed: bytes, block_tokens: int) -> None:
        self.keys: list[bytes] = []
        self._last = seed
        self._block_tokens = block_tokens

    def extend(self, tokens: "array[int]") -> None:
        """Takes all of the request's tokens, including those that it has seen before."""
        for index in range(len(self.keys), len(tokens) // self._block_tokens):
            start = index * self._block_tokens
            block = tokens[start : start + self._block_tokens].tobytes()
            self._last = hashlib.sha256(self._last + block).digest()
            self.keys.append(self._last)
