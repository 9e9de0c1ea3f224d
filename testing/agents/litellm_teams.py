"""Stands in for LiteLLM's database of virtual keys, through its `custom_auth` setting."""

from fastapi import HTTPException
from litellm.proxy._types import UserAPIKeyAuth


async def authenticate(request, api_key):
    """The key `sk-test.TEAM.USER` belongs to that team and user. Either may be empty."""
    start, *names = api_key.split(".")
    if start != "sk-test" or len(names) != 2:
        raise HTTPException(401, "unknown key")
    team, user = names
    return UserAPIKeyAuth(api_key=api_key, team_id=team or None, user_id=user or None)
