"""What the gateway sends. Its ids are keyed hashes, so they name nobody."""

from typing import Annotated

from msgspec import Meta, Struct

PROTOCOL_VERSION = 1
TERMS_FIELD = "kvfence"
"""The key in `vllm_xargs`, or in SGLang's `custom_params`, that holds `Terms` as JSON text."""

Id = Annotated[str, Meta(min_length=1, max_length=128)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Tags = Annotated[tuple[Id, ...], Meta(max_length=4096)]
Groups = Annotated[tuple[Id, ...], Meta(max_length=1000)]


class Message(Struct, frozen=True, rename="camel"):
    pass


class Account(Message, frozen=True):
    id: Id
    cap_tokens: Count


class Owner(Message, frozen=True):
    """Who pays for a request's blocks, and what a purge finds them by."""

    party: Id
    accounts: Annotated[tuple[Account, ...], Meta(min_length=1, max_length=8)]
    purge_tags: Tags = ()
    revision: Count = 0
    allowance: Account | None = None
    """On a warm-up, what all of its tenant's prefixes may take. Without one, nothing new fits."""


class Warmup(Message, frozen=True):
    """Registers the request's prompt in its partition, and pins it for this long."""

    opening: Id
    ttl_ms: Count
    group: Id | None = None
    """The prefix that this is an opening of. A group is renewed and released as one."""


class Terms(Message, frozen=True):
    """A request with no owner keeps nothing, and one with no partition reads nothing public."""

    owner: Owner | None = None
    partition: Id | None = None
    more_partitions: Annotated[tuple[Id, ...], Meta(max_length=4)] = ()
    """It reads these too. A warm-up writes only to `partition`."""
    warmup: Warmup | None = None
    """With an owner it is an application's, and without one the operator's."""
    skips_tier: bool = False
    """It neither reads nor writes host memory."""
    prefiller_owner: Owner | None = None
    """Both servers of a split get one request. This is the owner on the one that prefills it."""

    @property
    def readable_partitions(self) -> tuple[str, ...]:
        first = () if self.partition is None else (self.partition,)
        return tuple(dict.fromkeys(first + self.more_partitions))


class Reserve(Message, frozen=True):
    path: Annotated[tuple[Id, ...], Meta(min_length=1, max_length=8)]
    tokens: Count


class Reserves(Message, frozen=True):
    reserves: tuple[Reserve, ...]


class Purge(Message, frozen=True):
    tags: Tags
    revision: Count


class Renewal(Message, frozen=True):
    groups: Groups
    ttl_ms: Count


class Release(Message, frozen=True):
    groups: Groups
