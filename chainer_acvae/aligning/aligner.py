"""Fits any of the maps to a model's codes of some rows, and makes the aligned model."""

from dataclasses import replace

import numpy as np

from chainer_acvae.aligning.flow import flow_steps
from chainer_acvae.aligning.linear import group_columns, linear_steps, sparing_steps
from chainer_acvae.aligning.quantiles import quantile_steps
from chainer_acvae.auditing.rows import Pair, validation_rows
from chainer_acvae.core import AcvaeError, Progress, chainer, flag, stream
from chainer_acvae.data import Split
from chainer_acvae.inference.alignment import Alignment, Step, with_one
from chainer_acvae.inference.model import Model, copied
from chainer_acvae.inference.posteriors import Posteriors
from chainer_acvae.nn import Networks, using_engine
from chainer_acvae.nn.losses import nll

MOST_MATRIX_CELLS = 2**24
LEAST_GROUP = 5  # a smaller group's mean or quantiles would show its rows to whoever has the model
HEAD_STEPS, HEAD_BATCH, HEAD_RATE = 1_000, 256, 0.01


def held_rows(model: Model, rows: Split, seed: int) -> np.ndarray:
    """A mask that leaves out a row of every group."""
    categorical = [not column.continuous for column in model.schema.stored_nuisances]
    groups = np.unique(rows.s[:, categorical], axis=0, return_inverse=True)[1].ravel()
    held = validation_rows(groups if any(categorical) else rows.s[:, 0], not any(categorical), seed)
    if not held.any():
        raise AcvaeError("no two training rows are in the same group of every nuisance")
    return held


class Aligner:
    def __init__(self, model: Model, rows: Split, seed: int) -> None:
        self._model, self._rows, self._seed = model, rows, seed
        self._layouts, latent = model.method.layouts, model.config.latent
        if self._layouts.s.features * latent**2 > MOST_MATRIX_CELLS:
            raise AcvaeError(
                f"aligning takes a matrix for each group, and groups × latent² may be at most "
                f"{MOST_MATRIX_CELLS:,}: train with a smaller {flag('latent')}"
            )
        self._outputs = model.encoded(rows.x, rows.s)
        if not np.isfinite(self._outputs).all():
            raise AcvaeError("the codes are not all finite: did training diverge?")
        means = self._outputs[:, :latent].astype(float)
        self._widest = np.linalg.norm(means - means.mean(axis=0), 2) / len(means) ** 0.5 or 1.0
        self._held = held_rows(model, rows, seed)

    def alignment(
        self, kind: str, blur: float | None, progress: Progress = iter, room: float = 0.0
    ) -> Alignment:
        """`blur` is the noise's deviation, as a share of the means' along their widest axis.

        `room` is the leak, as AUC above ½, that a quantile map leaves on purpose.
        """
        noise = Alignment((), blur and float(blur * self._widest))
        rows, rng = self._posteriors(noise, self._outputs, self._rows), stream(self._seed, "align")
        rows, held, y = self._without_small_groups(rows), self._held, self._rows.y
        steps: list[Step] = []
        if kind == "sparing":
            steps = sparing_steps(rows, held, self._layouts.y.expand(y))
        elif kind == "quantile":
            steps = quantile_steps(
                rows, held, self._layouts.s, room, None if y is None else y[:, 0]
            )
        elif kind != "none":
            steps = linear_steps(rows, held, self._layouts.s, rng)
        if kind == "flow":
            steps += flow_steps(rows.then(*steps), held, rng, progress)
        return Alignment(tuple(steps), noise.deviation)

    def _without_small_groups(self, rows: Posteriors) -> Posteriors:
        """Their rows are then of no group, and those groups get the map of the pooled rows."""
        given = rows.given.copy()
        for columns in group_columns(self._layouts.s):
            given[:, columns[given[:, columns].sum(axis=0) < LEAST_GROUP]] = 0
        return replace(rows, given=given)

    def posteriors(self, alignment: Alignment, others: Split) -> Pair:
        """Of its own rows and of others."""
        return Pair(
            self._posteriors(alignment, self._outputs, self._rows),
            self._posteriors(alignment, self._model.encoded(others.x, others.s), others),
        )

    def aligned_model(self, alignment: Alignment) -> Model:
        """Its predictor and adversary learn again, as their old inputs are gone."""
        model, rng = copied(self._model, alignment), stream(self._seed, "aligned heads")
        if not (alignment.arrays() or self._model.alignment):
            return model
        method, layouts, dtype = model.method, self._layouts, model.config.dtype
        order = rng.integers(len(self._rows), size=(HEAD_STEPS, HEAD_BATCH))
        order = order[: max(1, HEAD_STEPS // 5)].ravel()  # passed five times: a flow is slow
        drawn = self._posteriors(alignment, self._outputs, self._rows)[order]
        codes = drawn.sample(rng).astype(dtype)
        heads = {"adversary": (layouts.s, self._rows.s), "predictor": (layouts.y, self._rows.y)}
        seeded = method.seeded("own aligned heads")
        with chainer.using_device(method.device), using_engine(engine := method.engine), seeded:
            for name in (name for name in heads if name in method.nets):
                layout, stored = heads[name]
                assert stored is not None, "a predictor has a target"
                u, wanted = method.device.send([codes, stored[order]])
                head = Networks({name: method.nets[name]})
                frozen = [p for p in head.params() if p.update_rule and not p.update_rule.enabled]
                optimizer = chainer.optimizers.Adam().setup(head)
                for parameter in frozen:
                    parameter.update_rule.enabled = False
                for step in range(HEAD_STEPS):
                    optimizer.alpha = HEAD_RATE * (1 - step / HEAD_STEPS)
                    rows = slice(start := step * HEAD_BATCH % len(u), start + HEAD_BATCH)
                    outputs, observed = method.nets[name](u[rows]), layout.expand(wanted[rows])
                    engine.minimize(optimizer, nll(outputs, observed=observed, layout=layout))
        return model

    def _posteriors(self, alignment: Alignment, outputs: np.ndarray, rows: Split) -> Posteriors:
        given = with_one(self._layouts.s.expand(rows.s))
        moments = alignment.moments(outputs, self._model.config.latent)
        return Posteriors(*moments, given, alignment.steps)
