"""Gives a request the keys of a public prompt, for as far as it equals that prompt."""

from vllm.v1.core.kv_cache_utils import BlockHash
from vllm.v1.request import Request


def replace_salt(request: Request, salt: str) -> None:
    """For a request that has yet to be scheduled."""
    request.cache_salt = salt
    request.block_hashes.clear()
    request.update_block_hashes()


def lend_keys(request: Request, public_hashes: list[BlockHash]) -> None:
    """Replaces the request's first keys. The rest stay as its domain's salt made them."""
    count = len(public_hashes)
    last_private_hash = request.block_hashes[count - 1]
    hasher = request._block_hasher
    assert hasher is not None

    def hash_on_privately(growing: Request) -> list[BlockHash]:
        # vLLM chains each new key from the last. If the prompt ends within a block of its public
        # part, the last key is public, and the question and the reply would get keys with no salt.
        if len(growing.block_hashes) != count:
            return hasher(growing)
        growing.block_hashes[-1] = last_private_hash
        new_hashes = hasher(growing)
        growing.block_hashes[-1] = public_hashes[-1]
        return new_hashes

    request._block_hasher = hash_on_privately
    request.block_hashes[:count] = public_hashes
