"""What the tests of both plugins put in a request."""

BLOCK = 16
REPLY_TOKEN = 7
WARMUP = "the warm-up"
"""The domain of every warm-up."""


def owner(tenant, cap_tokens=10**9, user=None, **fields):
    accounts = [{"id": name, "capTokens": cap_tokens} for name in filter(None, [tenant, user])]
    return {"party": user or tenant, "accounts": accounts, "purgeTags": [tenant], **fields}
