"""The training rows as a map is fitted to them: a Gaussian over z for each."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Posteriors:
    mean: np.ndarray
    deviation: np.ndarray
    given: np.ndarray  # the nuisances' features, then a 1

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, rows: np.ndarray) -> "Posteriors":
        return Posteriors(self.mean[rows], self.deviation[rows], self.given[rows])

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.mean + self.deviation * rng.standard_normal(self.mean.shape)

    def repeated(self, least: int) -> "Posteriors":
        """With each row often enough for `least` draws in all."""
        return self[np.tile(np.arange(len(self)), -(-least // len(self)))]
