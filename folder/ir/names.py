"""Names that nothing else in a model has."""

from collections import Counter
from collections.abc import Iterable


class Namespace:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._owners = Counter(taken)
        self._suffixes: Counter[str] = Counter()

    def share(self, name: str) -> None:
        """Count one more owner of `name`."""
        self._owners[name] += 1

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._owners:
            self._suffixes[wish] += 1
            name = f"{wish}_{self._suffixes[wish]}"
        self._owners[name] = 1
        return name

    def exclusive(self, name: str) -> str:
        """For one of the owners of `name`: that name if it is the only one, or else a fresh one."""
        if self._owners[name] == 1:
            return name
        if name in self._owners:
            self._owners[name] -= 1
        return self.fresh(name)
