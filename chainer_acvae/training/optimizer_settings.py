"""What Chainer's snapshots leave out of an optimiser: its rates, and which parameters learn."""

from collections.abc import Iterator, Mapping

import numpy as np

from chainer_acvae.core import chainer

PREFIX = "changed:"


class OptimizerSettings:
    """Only those that have changed since the start are saved, so most snapshots have none."""

    def __init__(self, optimizers: Mapping[str, chainer.Optimizer]) -> None:
        self._optimizers = optimizers
        self._at_start = self._values()

    def serialize(self, serializer: chainer.AbstractSerializer) -> None:
        if isinstance(serializer, chainer.Serializer):
            for key, value in self._values().items():
                if value != self._at_start.get(key):
                    # A file keeps the type of an array, and not that of a scalar.
                    serializer(key, np.array([value]) if isinstance(value, np.generic) else value)
            return
        owners = dict(self._owners())
        for key in serializer.npz:
            if key.startswith(PREFIX):
                owner, _, name = key.rpartition("/")
                stored = serializer.npz[key]
                setattr(owners[owner], name, stored[0] if stored.ndim else stored.item())

    def _values(self) -> dict[str, object]:
        return {
            f"{key}/{name}": value
            for key, owner in self._owners()
            for name, value in vars(owner).items()
            if np.isscalar(value) and name != "t"
        }

    def _owners(self) -> Iterator[tuple[str, object]]:
        for player, optimizer in self._optimizers.items():
            yield f"{PREFIX}{player}/hyperparam", optimizer.hyperparam
            for path, parameter in optimizer.target.namedparams():
                if rule := parameter.update_rule:
                    yield f"{PREFIX}{player}{path}", rule
                    yield f"{PREFIX}{player}{path}/hyperparam", rule.hyperparam
