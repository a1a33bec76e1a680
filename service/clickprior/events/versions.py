"""Which values of `model_version` get totals. Each takes a record in the store, and a sender may make them up."""

from collections.abc import Iterable

from clickprior.store import totals

OTHERS_A_DAY = 64
_DAY_SECONDS = 86_400


class Versions:
    """Those in use always do, and so do the first few others of each day, such as one that was just replaced."""

    def __init__(self) -> None:
        self._in_use: dict[str, int] = {}
        self._others: dict[str, int] = {}
        self._day = 0.0

    def use(self, versions: Iterable[str]) -> None:
        replaced, self._in_use = self._in_use, {version: totals.version_record(version) for version in versions}
        self._others |= {version: record for version, record in replaced.items() if version not in self._in_use}

    def record(self, version: str | None, now: float) -> int:
        """The name of its totals, or 0 if it has none."""
        if not version:
            return 0
        if record := self._in_use.get(version):
            return record
        if now // _DAY_SECONDS != self._day:
            self._day, self._others = now // _DAY_SECONDS, {}
        if version not in self._others and len(self._others) < OTHERS_A_DAY:
            self._others[version] = totals.version_record(version)
        return self._others.get(version, 0)
