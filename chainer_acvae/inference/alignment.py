"""Our addition: an invertible map u = T(z, s) that gives every group's codes one distribution.

The idea is that of Balunović, Ruoss and Vechev, Fair Normalizing Flows (ICLR 2022). The map is a
list of steps. Each is given `given`: the nuisances as the networks see them, and then a 1.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from chainer_acvae.core import halves

PREFIX = "alignment"
LARGEST_LOG_SCALE = 2.0  # of one coupling, so that a far row cannot overflow it

Mapped: TypeAlias = tuple[np.ndarray, Any]  # codes, and the log-determinant for each


class Shift(NamedTuple):
    means: np.ndarray  # (given, latent)

    def forward(self, z: np.ndarray, given: np.ndarray) -> Mapped:
        return z - given @ self.means, 0.0

    def inverse(self, u: np.ndarray, given: np.ndarray) -> np.ndarray:
        return u + given @ self.means


class Whitening(NamedTuple):
    """A symmetric matrix for each group, so that the axes keep their meaning."""

    columns: np.ndarray  # the groups' places in `given`
    matrices: np.ndarray  # (groups, latent, latent)

    def forward(self, z: np.ndarray, given: np.ndarray) -> Mapped:
        log_determinants = np.linalg.slogdet(self.matrices)[1]
        return self._times(self.matrices, z, given), given[:, self.columns] @ log_determinants

    def inverse(self, u: np.ndarray, given: np.ndarray) -> np.ndarray:
        return self._times(np.linalg.inv(self.matrices), u, given)

    def _times(self, matrices: np.ndarray, z: np.ndarray, given: np.ndarray) -> np.ndarray:
        groups, result = given[:, self.columns].argmax(axis=1), np.empty_like(z)
        for group in np.unique(groups):
            result[groups == group] = z[groups == group] @ matrices[group]
        return result


class Coupling(NamedTuple):
    """Scales and shifts some axes, by what a tanh network makes of the others and of s."""

    fixed: np.ndarray
    moved: np.ndarray
    W1: np.ndarray  # (inputs, outputs); the 1 in `given` is its bias
    W2: np.ndarray
    b2: np.ndarray
    W3: np.ndarray
    b3: np.ndarray

    def activations(self, z: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, ...]:
        """The network's input, its two hidden layers, the shift and the log of the scale."""
        inputs = np.hstack([z[:, self.fixed], given])
        first = np.tanh(inputs @ self.W1)
        second = np.tanh(first @ self.W2 + self.b2)
        shift, raw = halves(second @ self.W3 + self.b3)
        return inputs, first, second, shift, LARGEST_LOG_SCALE * np.tanh(raw)

    def moving(self, z: np.ndarray, shift: np.ndarray, log_scale: np.ndarray) -> Mapped:
        u = z.copy()
        u[:, self.moved] = z[:, self.moved] * np.exp(log_scale) + shift
        return u, log_scale.sum(axis=1)

    def forward(self, z: np.ndarray, given: np.ndarray) -> Mapped:
        return self.moving(z, *self.activations(z, given)[3:])

    def inverse(self, u: np.ndarray, given: np.ndarray) -> np.ndarray:
        z, (shift, log_scale) = u.copy(), self.activations(u, given)[3:]
        z[:, self.moved] = (u[:, self.moved] - shift) * np.exp(-log_scale)
        return z


Step: TypeAlias = Shift | Whitening | Coupling
STEPS: dict[str, Any] = {kind.__name__: kind for kind in (Shift, Whitening, Coupling)}


def with_one(s: np.ndarray) -> np.ndarray:
    return np.hstack([s, np.ones((len(s), 1))])


def through(steps: Any, z: np.ndarray, given: np.ndarray) -> Mapped:
    log_determinant = np.zeros(len(z))
    for step in steps:
        z, part = step.forward(z, given)
        log_determinant += part
    return z, log_determinant


@dataclass(frozen=True, eq=False)
class Alignment:
    """It computes in float64 on the host. `s` holds the nuisances' features."""

    steps: tuple[Step, ...] = ()
    deviation: float | None = None  # of the noise, where it replaces the encoder's own

    def moments(self, posterior: np.ndarray, latent: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation of z, from an encoder's output."""
        mean, ln_var = np.split(posterior.astype(float), [latent], axis=1)
        if self.deviation is None:
            return mean, np.exp(0.5 * ln_var)
        return mean, np.full_like(mean, self.deviation)

    def forward(self, z: np.ndarray, s: Any) -> Mapped:
        return through(self.steps, z, with_one(s)) if self.steps else (z, 0.0)

    def inverse(self, u: np.ndarray, s: Any) -> np.ndarray:
        for step in reversed(self.steps):
            u = step.inverse(u.astype(float), with_one(s))
        return u

    def arrays(self) -> dict[str, np.ndarray]:
        named = {
            f"{PREFIX}/{number}/{name}": array
            for number, step in enumerate(self.steps)
            for name, array in step._asdict().items()
        }
        noise = {} if self.deviation is None else {"deviation": np.array([self.deviation])}
        return named | {f"{PREFIX}/{name}": array for name, array in noise.items()}

    def kinds(self) -> list[str]:
        return [type(step).__name__ for step in self.steps]

    @classmethod
    def restored(cls, kinds: list[str], arrays: Mapping[str, np.ndarray]) -> "Alignment":
        steps = (
            STEPS[kind](*(arrays[f"{PREFIX}/{number}/{name}"] for name in STEPS[kind]._fields))
            for number, kind in enumerate(kinds)
        )
        deviation = arrays.get(f"{PREFIX}/deviation")
        return cls(tuple(steps), None if deviation is None else deviation.item())
