"""Remembers which objects some names stand for, to say later whether one stands for another."""

import functools
import operator
from collections.abc import Callable, Collection, Mapping

# Every class inherits these, and they compute nothing. To leave them out halves a check's time.
FORMALITIES = set(dir(object)) - {"__init__", "__getattribute__", "__setattr__"}


class Watch:
    def __init__(self) -> None:
        self._labels: list[str] = []
        self._readers: list[Callable[[], object]] = []
        self._values: list[object] = []

    def add(self, label: str, read: Callable[[], object]) -> None:
        self._labels.append(label)
        self._readers.append(read)
        self._values.append(read())

    def add_items(self, label: str, items: Mapping) -> None:
        for key in items:
            self.add(f"{label}[{key!r}]", functools.partial(items.get, key))

    def add_attributes(self, label: str, owner: object, free: Collection[str] = ()) -> None:
        """Those that it inherits count too, since it may come to override them."""
        own = vars(owner)
        for name in sorted(set(dir(owner)) - FORMALITIES - set(free)):
            is_set_at_first_use = name in own and own[name] is None  # as Chainer's GPU kernels are
            is_pythons_note = name.startswith("__") and not callable(getattr(owner, name, None))
            if not (is_set_at_first_use or is_pythons_note):
                self.add(f"{label}.{name}", functools.partial(own.get, name))

    def change(self) -> str | None:
        """Names the first that has changed."""
        same = list(map(operator.is_, map(operator.call, self._readers), self._values))
        return None if all(same) else f"{self._labels[same.index(False)]} has been changed"
