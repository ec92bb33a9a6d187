"""Finds the step and the tensors at which two runs part, within the first epoch that differs.

A replay stands for a run only if it ends the epoch with the hash in that run's log. Otherwise
all that is known of the run's steps is what its folder has recorded.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from chainer_acvae import data
from chainer_acvae.core import AcvaeError, chainer
from chainer_acvae.engines.kernels import numpy_exp
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training import environment
from chainer_acvae.training.loop import Training
from chainer_acvae.training.steps import FIELDS, Weights, digest, read_steps
from chainer_acvae.training.verify import HASH, Recorded, Where


class Gap(NamedTuple):
    size: float  # infinite if the tensors do not match in name or shape
    largest: float  # of the tensor's numbers

    @property
    def share(self) -> float:
        return self.size / self.largest if self.largest else math.inf


class Divergence(NamedTuple):
    steps: range  # the first that differs is one of these; empty if only the epoch is known
    gaps: dict[str, Gap]  # by tensor, after the last of those steps; empty if that is not known
    by_sums: bool = False  # whether a gap is between two sums, or the largest between two numbers


class Side:
    """One run's steps in an epoch. It is replayed unless `where` is None."""

    def __init__(self, recorded: Recorded, epoch: int, where: Where | None) -> None:
        self.recorded, self.epoch = recorded, epoch
        self.names, self.digests = read_steps(recorded.name)
        self.training: Training | None = None
        self.steps = range(0)  # with the one before the epoch's first
        self.replays, self.obstacle = False, ""
        if where is not None:
            with self._trying():
                config = recorded.replay(epoch, where)
                self.training = Training(config, data.reopen(config, recorded.manifest.trained_on))
                self.training.checks_saving = False
                count = self.training.updater.batches.steps_per_epoch
                self.steps = range((epoch - 1) * count, epoch * count + 1)

    @contextlib.contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except (AcvaeError, OSError) as error:
            self.obstacle = str(error)

    def replay(self) -> Iterator[Weights]:
        """The weights after each of `steps`."""
        if not (training := self.training):
            return
        method, batches, digests = training.method, training.updater.batches, {}
        places = self.recorded.manifest.environment, environment.describe(training.config)
        blas = ThreadpoolController().select(user_api="blas")
        with self._trying():
            for step in self.steps:
                with (  # entered anew, as the other run's steps come between
                    numpy_exp.as_recorded(*places),
                    blas.limit(limits=training.config.threads),
                    chainer.using_device(method.device),
                    np.errstate(all="ignore"),
                ):
                    if step == self.steps.start:
                        training.skip_to(self.epoch - 1)
                    else:
                        method.step(next(batches))
                weights = method.networks.weights()
                digests[step] = digest(weights)
                yield weights
            if weights_sha256(weights) != self.recorded.log[self.epoch][HASH]:
                raise AcvaeError("training it again gives other weights")
            self.replays, self.names, self.digests = True, list(weights), digests


def locate(first: Side, second: Side) -> Divergence:
    steps, exact = first.steps or second.steps, None
    if all(side.training or side.digests.keys() & steps for side in (first, second)):
        both = itertools.zip_longest(first.replay(), second.replay())
        for step, (ours, theirs) in enumerate(both, steps.start):
            if not exact and ours and theirs and (gaps := _gaps(ours, theirs)):
                exact = Divergence(range(step, step + 1), gaps)
    if exact and first.replays and second.replays:
        return exact

    earliest = steps.start + 1
    for step in sorted(first.digests.keys() & second.digests.keys()):
        if steps and step not in steps:
            continue
        ours, theirs = (dict(zip(s.names, s.digests[step], strict=True)) for s in (first, second))
        if gaps := _gaps(ours, theirs):
            return Divergence(range(min(earliest, step), step + 1), gaps, by_sums=True)
        earliest = step + 1
    return Divergence(range(earliest, steps.stop), {})


def _gaps(ours: Weights, theirs: Weights) -> dict[str, Gap]:
    """Between tensors, or between their digests."""
    gaps = {}
    for name in sorted({*ours, *theirs}):
        a, b = ours.get(name), theirs.get(name)
        if a is None or b is None or a.shape != b.shape:
            gaps[name] = Gap(math.inf, 0)
        elif a.dtype == FIELDS:
            if a["crc32"] != b["crc32"]:  # another NumPy may round a sum differently
                gaps[name] = Gap(float(abs(a["sum"] - b["sum"])), float(a["largest"]))
        elif a.tobytes() != b.tobytes():
            gaps[name] = Gap(float(abs(a.astype("f8") - b).max()), float(abs(a).max()))
    return gaps
