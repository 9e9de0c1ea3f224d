"""Sorts a scheduler's connectors: the tier that can be fenced, those that cannot, and movers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

MOVERS = {
    "NixlPullConnector",
    "NixlPushConnector",
    "MooncakeConnector",
    "MooncakePullConnector",
    "MoRIIOConnector",
}
"""They carry a request's blocks from its prefiller to its decoder, and store nothing."""

OFFLOADER_NAMES = ("access_mode", "_maybe_register_shared_prefix_junction")
MANAGER_NAMES = ("_num_chunks", "_policy", "_free_list", "_num_evictable_cache_chunks", "counts")
"""What the fence uses that is private to vLLM, or new."""


@dataclass
class Survey:
    offloader: Any = None
    """The scheduler's half of the `OffloadingConnector` to fence."""
    unfenced: list[str] = field(default_factory=list)
    """Names each store that no budget or purge reaches."""
    has_mover: bool = False


def survey_connectors(scheduler: Any) -> Survey:
    survey = Survey()
    for connector in _leaves_of(scheduler.connector):
        name = type(connector).__name__
        if name == "OffloadingConnector" and survey.offloader is None:
            if obstacle := _obstacle_in(connector.connector_scheduler):
                survey.unfenced.append(f"{name} {obstacle}")
            else:
                survey.offloader = connector.connector_scheduler
        elif name in MOVERS:
            survey.has_mover = True
        else:
            survey.unfenced.append(name)
    if (auxiliary := getattr(scheduler, "aux_output_connector", None)) is not None:
        survey.unfenced.append(type(auxiliary).__name__)
    return survey


def _leaves_of(connector: Any) -> Iterator[Any]:
    if type(connector).__name__ == "MultiConnector":
        for child in connector._connectors:
            yield from _leaves_of(child)
    elif connector is not None:
        yield connector


def _obstacle_in(offloader: Any) -> str | None:
    manager = offloader.manager
    if type(manager).__name__ != "CPUOffloadingManager":
        return f"with {type(manager).__name__}"
    is_known = all(hasattr(offloader, name) for name in OFFLOADER_NAMES)
    if not (is_known and all(hasattr(manager, name) for name in MANAGER_NAMES)):
        return "of this vLLM release"
    # Such a tier does not hold what its budgets would promise.
    if not (offloader.access_mode.can_read and offloader.access_mode.can_write):
        return "with access_mode"
    if any(each.name != "ON_COMPUTE" for each in getattr(offloader.config, "store_triggers", ())):
        return "with store_trigger"
    return None
