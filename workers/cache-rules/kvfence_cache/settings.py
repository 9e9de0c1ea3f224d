"""The plugin's settings, from the engine's environment."""

from collections.abc import Mapping
from dataclasses import dataclass

from kvfence_cache.refusal import CannotFence


@dataclass(frozen=True)
class Settings:
    kept_share: float
    kept_share_beside_tier: float
    """Smaller by default, since host memory then holds the cache, and requests need the GPU."""
    idle_ttl_s: float


def read_settings(environment: Mapping[str, str]) -> Settings:
    def number(name: str, default: float, highest: float) -> float:
        try:
            value = float(environment.get(name) or default)
        except ValueError:
            value = 0
        if not 0 < value <= highest:
            raise CannotFence(f"{name} must be a number above 0, up to {highest}")
        return value

    return Settings(
        kept_share=number("KVFENCE_KEPT_SHARE", 0.5, highest=0.9),
        kept_share_beside_tier=number("KVFENCE_KEPT_SHARE", 0.25, highest=0.9),
        idle_ttl_s=number("KVFENCE_IDLE_TTL_MS", 600_000, highest=2**31 - 1) / 1000,
    )
