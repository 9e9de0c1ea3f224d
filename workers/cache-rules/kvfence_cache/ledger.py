"""Counts blocks against nested caps and reserves, by the rules of `kvcache/ledger.ts`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

Path = tuple[str, ...]
"""Account ids, outermost first."""


@dataclass(slots=True)
class _Account:
    children: dict[str, "_Account"] = field(default_factory=dict)
    demand_blocks: int = 0
    """Its own blocks, plus what each child is charged."""
    reserve_blocks: int = 0

    @property
    def charged_blocks(self) -> int:
        """A reserve counts against the parent whether it is used or not."""
        return max(self.demand_blocks, self.reserve_blocks)


_UNUSED = _Account()


class Ledger:
    """An account with no blocks and no reserve is forgotten."""

    def __init__(self, capacity_blocks: int) -> None:
        self.capacity_blocks = capacity_blocks
        self.reserved_blocks = 0
        self.revision = 0
        """Counts changes to the reserves."""
        self._root = _Account()
        self._reserves_alone = _Account()
        """The accounts as they would be with no blocks."""
        self._reserves: Mapping[Path, int] = {}

    @property
    def charged_blocks(self) -> int:
        return self._root.demand_blocks

    @property
    def is_overdrawn(self) -> bool:
        return self.charged_blocks > self.capacity_blocks

    def has_surplus(self, path: Path) -> bool:
        return not path or self.surplus_blocks(path) > 0

    def surplus_blocks(self, path: Path) -> int:
        """How many blocks this account holds that no reserve on its path covers."""
        account = self._root
        surplus = account.demand_blocks
        for account_id in path:
            account = account.children.get(account_id, _UNUSED)
            surplus = min(surplus, account.demand_blocks - account.reserve_blocks)
        return max(0, surplus)

    def room_for(self, path: Path, caps: Sequence[int]) -> int:
        """How many more blocks fit in the reserves on the path, and then under all its caps."""
        return _room(self._root, self.capacity_blocks, path, caps)

    def is_crowded(
        self, path: Path, caps: Sequence[int], own_blocks: int, public_blocks: int
    ) -> bool:
        """Whether others' blocks limit its room, to under half of what nobody has reserved.

        Of others it reads only `room_for`, which a caller can already measure by filling it.
        """
        private_blocks = self.capacity_blocks - public_blocks
        room_alone = _room(self._reserves_alone, private_blocks, path, caps) - own_blocks
        ample_room = (private_blocks - self.reserved_blocks) / 2
        return self.room_for(path, caps) < min(room_alone, ample_room)

    def charge(self, path: Path, blocks: int) -> None:
        """Adds blocks to an account, or takes them off if negative."""
        _change(self._root, path, blocks, None)

    def set_reserves(self, reserves: Mapping[Path, int]) -> None:
        """Replaces all reserves. Raises, and changes nothing, if they exceed the capacity."""
        if reserves == self._reserves:
            return
        alone = _Account()
        for path, blocks in reserves.items():
            _change(alone, path, 0, blocks)
        if alone.demand_blocks > self.capacity_blocks:
            raise ValueError("the reserves add up to more than the kept share holds")

        for path in self._reserves:
            _change(self._root, path, 0, 0)
        for path, blocks in reserves.items():
            _change(self._root, path, 0, blocks)
        self._reserves = reserves
        self._reserves_alone = alone
        self.reserved_blocks = alone.demand_blocks
        self.revision += 1


def _room(account: _Account, capacity_blocks: int, path: Path, caps: Sequence[int]) -> int:
    room = max(0, capacity_blocks - account.demand_blocks)
    for account_id, cap_blocks in zip(path, caps, strict=True):
        account = account.children.get(account_id, _UNUSED)
        charged = account.charged_blocks
        unused_reserve = charged - account.demand_blocks
        room = unused_reserve + max(0, min(room, cap_blocks - charged))
    return room


def _change(account: _Account, path: Path, blocks: int, reserve_blocks: int | None) -> None:
    """Changes the account at `path` below this one, and passes the change in its charge up."""
    if not path:
        account.demand_blocks += blocks
        if reserve_blocks is not None:
            account.reserve_blocks = reserve_blocks
        return

    child = account.children.get(path[0])
    if child is None:
        child = account.children[path[0]] = _Account()
    charged_before = child.charged_blocks
    _change(child, path[1:], blocks, reserve_blocks)
    charged = child.charged_blocks
    account.demand_blocks += charged - charged_before
    if charged == 0:
        del account.children[path[0]]
