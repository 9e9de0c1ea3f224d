"""Applications' prefixes, as the gateway registers and reads them on either plugin."""

from terms import WARMUP, owner

HOUR_MS = 3_600_000


def warmup_terms(audience, group="g", within=("all",), allowance_tokens=10**6, **fields):
    """The tenant is the audience's name up to a slash."""
    tenant = audience.split("/")[0]
    allowance = {"id": tenant, "capTokens": allowance_tokens}
    return {
        "partition": audience,
        "morePartitions": list(within),
        "owner": owner(tenant, user=audience, allowance=allowance, **fields),
        "warmup": {"opening": "o", "group": group, "ttlMs": HOUR_MS},
    }


def held(engine, group="g", ttl_ms=0):
    """The tokens that the group pins, or None."""
    groups = engine.control("renew", groups=[group], ttlMs=ttl_ms)["held"]
    return groups[group]["o"] if group in groups else None


def register(engine, audience, prompt, group="g", **options):
    """Returns the warm-up's cached tokens, and those that it pinned."""
    hit_tokens = engine.ask(WARMUP, prompt, warmup_terms(audience, group, **options))
    return hit_tokens, held(engine, group)


def read(engine, audience, prompt):
    """As a new end user who keeps nothing."""
    return engine.ask("reader", [*prompt, 5, 5], {"morePartitions": ["all", audience]})
