"""steps.h5: a digest of each tensor after single steps, for a run that others cannot replay."""

import contextlib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

from chainer_acvae.core import AcvaeError, refusing, storage
from chainer_acvae.training.loop import Observer, Training

FILE = "steps.h5"
# Only stock runs users' code, and can afford a digest at every step. Any engine records the
# steps after a start or a resumption, which is where another machine shows.
FIRST_STEPS, LAST_STOCK_STEP = 10, 100_000
FIELDS = np.dtype([("crc32", "u4"), ("sum", "f8"), ("largest", "f4")])

Weights: TypeAlias = Mapping[str, np.ndarray]
Digests: TypeAlias = dict[int, np.ndarray]  # by step; each has FIELDS for every tensor


def digest(weights: Weights) -> np.ndarray:
    arrays = map(np.ascontiguousarray, weights.values())
    rows = [(zlib.crc32(a.data), a.sum(dtype="f8"), abs(a).max(initial=0)) for a in arrays]
    return np.array(rows, FIELDS)


def read_steps(folder: Path) -> tuple[list[str], Digests]:
    """The tensors' names, and their digests. A folder need not have any."""
    if not (path := folder / FILE).is_file():
        return [], {}
    arrays, details = storage.read_archive(path, "record of steps")
    with refusing(f"{path} is damaged", KeyError, ValueError):
        return details["names"], dict(zip(arrays["steps"].tolist(), arrays["digests"], strict=True))


class StepRecorder(Observer):
    def __init__(self, folder: Path, training: Training) -> None:
        self._folder, self._training = folder, training
        self._start = training.updater.iteration
        self._names = list(training.method.networks.weights())
        self._digests: Digests = {}
        with contextlib.suppress(AcvaeError):  # a run does not need this file to go on
            names, earlier = read_steps(folder)
            if names == self._names:
                self._digests = {step: row for step, row in earlier.items() if step < self._start}
        self._saved = 0
        self.step(self._start)

    def step(self, number: int) -> None:
        is_stock = self._training.config.engine == "stock"
        if number <= self._start + FIRST_STEPS or (is_stock and number <= LAST_STOCK_STEP):
            weights = self._training.method.networks.weights()
            self._digests[number] = digest({name: weights[name] for name in self._names})

    def save(self) -> None:
        self.step(self._training.updater.iteration)  # an epoch is saved before observers see it
        if self._saved < len(self._digests):
            steps, digests = np.array(list(self._digests)), np.array(list(self._digests.values()))
            arrays, details = {"steps": steps, "digests": digests}, {"names": self._names}
            storage.write_archive(self._folder / FILE, "record of steps", arrays, details)
            self._saved = len(steps)
