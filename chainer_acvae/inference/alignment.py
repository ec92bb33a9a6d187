"""Our addition: an invertible map u = T(z, s) that gives every group's codes one distribution.

The idea is that of Balunović, Ruoss and Vechev, Fair Normalizing Flows (ICLR 2022). The map is a
list of steps. Each is given `given`: the nuisances as the networks see them, and then a 1.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, get_args

import numpy as np

from chainer_acvae.core import halves
from chainer_acvae.engines.perceptron import Perceptron

PREFIX = "alignment"
LARGEST_LOG_SCALE = 2.0  # of one tanh coupling, so that a far row cannot overflow it

Mapped: TypeAlias = tuple[np.ndarray, np.ndarray | float]  # codes, and the log-determinant for each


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


class Quantiles(NamedTuple):
    """A rising function for each group and axis. It is straight between knots, and beyond them."""

    columns: np.ndarray  # the groups' places in `given`
    knots: np.ndarray  # (latent, knots), evenly spaced
    values: np.ndarray  # (groups, latent, knots)

    def forward(self, z: np.ndarray, given: np.ndarray) -> Mapped:
        return self._along(np.broadcast_to(self.knots, self.values.shape), self.values, z, given)

    def inverse(self, u: np.ndarray, given: np.ndarray) -> np.ndarray:
        return self._along(self.values, np.broadcast_to(self.knots, self.values.shape), u, given)[0]

    def _along(self, xs: np.ndarray, ys: np.ndarray, z: np.ndarray, given: np.ndarray) -> Mapped:
        groups, u = given[:, self.columns].argmax(axis=1), np.empty_like(z)
        log_determinant = np.zeros(len(z))
        for group in np.unique(groups):
            rows = groups == group
            for axis, (x, y) in enumerate(zip(xs[group], ys[group], strict=True)):
                left = np.searchsorted(x[1:-1], z[rows, axis])
                slope = (np.diff(y) / np.diff(x))[left]
                u[rows, axis] = y[left] + slope * (z[rows, axis] - x[left])
                log_determinant[rows] += np.log(slope)
        return u, log_determinant


class SiluCoupling(NamedTuple):
    """Scales and shifts some axes, by what a perceptron makes of the others and of s."""

    fixed: np.ndarray
    moved: np.ndarray
    W1: np.ndarray  # the layers of a `Perceptron`
    W2: np.ndarray
    W3: np.ndarray

    def shift_and_log_scale(self, z: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, ...]:
        outputs = Perceptron(self[2:]).infer(np.hstack([z[:, self.fixed], given]))
        shift, raw = halves(outputs.astype(z.dtype))
        return shift, np.tanh(raw)

    def forward(self, z: np.ndarray, given: np.ndarray) -> Mapped:
        return _coupled(self, z, given)

    def inverse(self, u: np.ndarray, given: np.ndarray) -> np.ndarray:
        return _uncoupled(self, u, given)


class Coupling(NamedTuple):
    """The same with tanh units, as in models of version 3. It is no longer fitted."""

    fixed: np.ndarray
    moved: np.ndarray
    W1: np.ndarray  # (inputs, outputs); the 1 in `given` is its bias
    W2: np.ndarray
    b2: np.ndarray
    W3: np.ndarray
    b3: np.ndarray

    def shift_and_log_scale(self, z: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, ...]:
        first = np.tanh(np.hstack([z[:, self.fixed], given]) @ self.W1)
        shift, raw = halves(np.tanh(first @ self.W2 + self.b2) @ self.W3 + self.b3)
        return shift, LARGEST_LOG_SCALE * np.tanh(raw)

    def forward(self, z: np.ndarray, given: np.ndarray) -> Mapped:
        return _coupled(self, z, given)

    def inverse(self, u: np.ndarray, given: np.ndarray) -> np.ndarray:
        return _uncoupled(self, u, given)


def _coupled(step: Coupling | SiluCoupling, z: np.ndarray, given: np.ndarray) -> Mapped:
    u, (shift, log_scale) = z.copy(), step.shift_and_log_scale(z, given)
    u[:, step.moved] = z[:, step.moved] * np.exp(log_scale) + shift
    return u, log_scale.sum(axis=1)


def _uncoupled(step: Coupling | SiluCoupling, u: np.ndarray, given: np.ndarray) -> np.ndarray:
    z, (shift, log_scale) = u.copy(), step.shift_and_log_scale(u, given)
    z[:, step.moved] = (u[:, step.moved] - shift) * np.exp(-log_scale)
    return z


Step: TypeAlias = Shift | Whitening | Quantiles | SiluCoupling | Coupling
STEPS: dict[str, Any] = {kind.__name__: kind for kind in get_args(Step)}


def with_one(s: np.ndarray) -> np.ndarray:
    return np.hstack([s, np.ones((len(s), 1))])


def through(
    steps: Sequence[Step], z: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    log_determinant = np.zeros(len(z))
    for step in steps:
        z, part = step.forward(z, given)
        log_determinant += part
    return z, log_determinant


def back_through(steps: Sequence[Step], u: np.ndarray, given: np.ndarray) -> np.ndarray:
    for step in reversed(steps):
        u = step.inverse(u, given)
    return u


@dataclass(frozen=True, eq=False)
class Alignment:
    """It computes on the host, in float64 but for a flow's perceptrons.

    `s` holds the nuisances' features.
    """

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
        return back_through(self.steps, u.astype(float), with_one(s)) if self.steps else u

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
