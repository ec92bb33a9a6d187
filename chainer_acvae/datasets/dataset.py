"""Data as training sees it."""

import hashlib
from dataclasses import dataclass

import numpy as np

from chainer_acvae.datasets.schema import Schema


@dataclass(frozen=True)
class Split:
    """Rows in the stored form of `Layout` and in the run's dtype; s and y have one column."""

    x: np.ndarray
    s: np.ndarray
    y: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | np.ndarray) -> "Split":
        return Split(self.x[rows], self.s[rows], None if self.y is None else self.y[rows])


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    train: Split
    test: Split  # the validation rows, if the run asked for those
    notes: tuple[str, ...] = ()  # what was decided about the data, for the run to print

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for split in (self.train, self.test):
            for array in (split.x, split.s, split.y):
                if array is not None:
                    digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
