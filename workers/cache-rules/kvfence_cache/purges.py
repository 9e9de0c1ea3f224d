"""Recent purges, remembered so that a request that began before one cannot put blocks back."""

from collections import OrderedDict
from collections.abc import Iterable

MAX_REMEMBERED_TAGS = 65_536


class PurgeList:
    def __init__(self) -> None:
        self._revisions: OrderedDict[str, int] = OrderedDict()

    def add(self, tags: Iterable[str], revision: int) -> None:
        for tag in tags:
            self._revisions[tag] = max(revision, self._revisions.pop(tag, 0))
        while len(self._revisions) > MAX_REMEMBERED_TAGS:
            self._revisions.popitem(last=False)

    def covers(self, tags: Iterable[str], revision: int) -> bool:
        """Whether a domain with these tags, which began at this revision, has been purged."""
        return any(self._revisions.get(tag, 0) > revision for tag in tags)
