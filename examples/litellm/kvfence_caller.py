"""A LiteLLM callback that names to kvfence the caller whom LiteLLM authenticated, and no other."""

import os
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy._types import UserAPIKeyAuth

KVFENCE_URL = os.environ["KVFENCE_URL"]
PROXY_KEY = os.environ["KVFENCE_PROXY_KEY"]

# A body may hold any of LiteLLM's parameters. These set headers, or could take the key elsewhere.
DROPPED_PARAMETERS = {
    "headers",
    "default_headers",
    "provider_specific_header",
    "base_url",
    "fallbacks",
    "context_window_fallback_dict",
    "model_list",
}


class KvfenceCaller(CustomLogger):
    async def async_pre_call_deployment_hook(
        self, kwargs: dict[str, Any], call_type: object
    ) -> dict[str, Any] | None:
        """Runs after routing, before the cache is read, and again for each retry and fallback."""
        auth = authenticated_in(kwargs)
        if auth is None or kwargs.get("api_base") != KVFENCE_URL:
            return None
        return {
            **{name: value for name, value in kwargs.items() if name not in DROPPED_PARAMETERS},
            "custom_llm_provider": "openai",
            "api_key": PROXY_KEY,
            "extra_headers": {**headers_naming(auth), **kvfence_headers_in(kwargs)},
            # LiteLLM's response cache is common to all teams, so a hit would reveal a prompt.
            "caching": False,
            "cache": {"no-cache": True, "no-store": True},
        }


def authenticated_in(kwargs: dict[str, Any]) -> UserAPIKeyAuth | None:
    """Callers can write to the metadata, but no JSON becomes an instance of this class."""
    for field in ("litellm_metadata", "metadata"):
        metadata = kwargs.get(field)
        auth = metadata.get("user_api_key_auth") if isinstance(metadata, dict) else None
        if isinstance(auth, UserAPIKeyAuth):
            return auth
    return None


def kvfence_headers_in(kwargs: dict[str, Any]) -> dict[str, str]:
    """A caller may still name its own session and the like, which cannot widen its domain."""
    sent = kwargs.get("extra_headers")
    if not isinstance(sent, dict):
        return {}
    return {name: value for name, value in sent.items() if name.lower().startswith("kvfence-")}


def headers_naming(auth: UserAPIKeyAuth) -> dict[str, str]:
    # A team's service key has no user, and so is one by itself. No encoded name has a colon.
    key = auth.token or auth.api_key
    service = f"key:{sha256(key.encode()).hexdigest()[:32]}" if key else ""
    headers = {
        "x-team": encoded(auth.team_id),
        "x-user": encoded(auth.user_id) or service,
        "x-litellm-end-user-id": encoded(auth.end_user_id),
    }
    return {name: value for name, value in headers.items() if value}


def encoded(name: str | None) -> str:
    """HTTP trims spaces and joins with commas, which could make two names into one."""
    return quote(name or "", safe="@+|")


callback = KvfenceCaller()
