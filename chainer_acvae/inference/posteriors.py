"""Rows as the distributions of their codes: a Gaussian over z for each, and then a map."""

from dataclasses import dataclass, replace

import numpy as np

from chainer_acvae.inference.alignment import Step, through


@dataclass(frozen=True)
class Posteriors:
    mean: np.ndarray
    deviation: np.ndarray
    given: np.ndarray  # the nuisances' features, then a 1
    steps: tuple[Step, ...] = ()

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, rows: np.ndarray) -> "Posteriors":
        return Posteriors(self.mean[rows], self.deviation[rows], self.given[rows], self.steps)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """A new code for each row."""
        z = self.mean + self.deviation * rng.standard_normal(self.mean.shape)
        return through(self.steps, z, self.given)[0]

    def repeated(self, least: int) -> "Posteriors":
        """With each row often enough for `least` draws in all."""
        return self[np.tile(np.arange(len(self)), -(-least // len(self)))]

    def joined(self, other: "Posteriors") -> "Posteriors":
        return Posteriors(
            np.vstack([self.mean, other.mean]),
            np.vstack([self.deviation, other.deviation]),
            np.vstack([self.given, other.given]),
            self.steps,
        )

    def then(self, *steps: Step) -> "Posteriors":
        return replace(self, steps=(*self.steps, *steps))
