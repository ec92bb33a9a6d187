"""The user's own extensions of the Trainer, whose state a snapshot keeps."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from chainer_acvae.core import AcvaeError, chainer

Extension = Callable[[chainer.training.Trainer], object]
Rates = dict[str, object]  # an optimiser's hyperparameters
_used: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


def rates_of(updater: chainer.training.Updater) -> dict[str, Rates]:
    """The optimisers' own, and no copies."""
    return {name: vars(each.hyperparam) for name, each in updater.get_all_optimizers().items()}


def _has_state(part: object) -> bool:
    found = (getattr(part, name, None) for name in ("serialize", "initialize"))
    idle = None, chainer.training.Extension.serialize, chainer.training.Extension.initialize
    return any(getattr(method, "__func__", method) not in idle for method in found)


class Extensions:
    def __init__(self, given: Iterable[Extension | tuple[Extension, Any]] = ()) -> None:
        """Each comes alone, or with the trigger that `Trainer.extend` would be given."""
        problem = "extensions must be a list of a Trainer's extensions, or of (extension, trigger)"
        self.entries: list[tuple[Extension, Any]] = []
        try:
            for entry in given:
                extension, trigger = entry if isinstance(entry, tuple) else (entry, None)
                trigger = trigger or getattr(extension, "trigger", (1, "iteration"))
                self.entries.append((extension, chainer.training.get_trigger(trigger)))
        except (TypeError, ValueError, AssertionError) as error:
            raise AcvaeError(f"{problem}: {error}") from error
        if not all(callable(extension) for extension, _ in self.entries):
            raise AcvaeError(problem)
        self.names = tuple(getattr(e, "__name__", type(e).__name__) for e, _ in self.entries)
        for name, entry in zip(self.names, self.entries, strict=True):
            if any(id(part) in _used for part in entry):
                raise AcvaeError(
                    f"the extension {name}, or its trigger, has served a run and keeps that "
                    "run's state: make new ones for each call"
                )

    def add_to(self, trainer: chainer.training.Trainer, first_rates: Mapping[str, Rates]) -> None:
        """A schedule takes the rate that it finds for the run's first, as Chainer's own snapshots
        keep no rates. Ours do, so the first ones stand in while the extensions initialise."""
        if not self.entries:
            return
        for extension, trigger in self.entries:
            trainer.extend(extension, trigger=trigger)
            _used.update({id(part): part for part in (extension, trigger) if _has_state(part)})
        rates = rates_of(trainer.updater)
        latest = {player: dict(each) for player, each in rates.items()}
        for player, first in first_rates.items():
            rates[player].update(first)

        def keep_latest(trainer: chainer.training.Trainer) -> None:
            for player, first in first_rates.items():
                unset = [name for name in first if rates[player][name] == first[name]]
                rates[player].update({name: latest[player][name] for name in unset})

        vars(keep_latest)["initialize"] = keep_latest
        trainer.extend(keep_latest, trigger=lambda trainer: False, priority=-math.inf)

    def state(self) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for prefix, part in self._parts():
            part.serialize(chainer.serializers.DictionarySerializer(arrays, prefix))
        return arrays

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for prefix, part in self._parts():
            if any(key.startswith(prefix) for key in state):  # or it is new to this run
                part.serialize(chainer.serializers.NpzDeserializer(state, prefix))

    def _parts(self) -> Iterator[tuple[str, Any]]:
        for place, entry in enumerate(self.entries):
            name = f"{self.names[place]}_{self.names[:place].count(self.names[place])}"
            for kind, part in zip(("extensions", "extension_triggers"), entry, strict=True):
                if hasattr(part, "serialize"):
                    yield f"{kind}/{name}/", part
