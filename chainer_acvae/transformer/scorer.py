"""The leak as a score for scikit-learn's own searches."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

from chainer_acvae.auditing.adversaries import TWO_LAYERS
from chainer_acvae.auditing.quick import Probes, worst_leak
from chainer_acvae.auditing.rows import MIN_TRAINING_ROWS, Exposure, Pair, check_nuisance
from chainer_acvae.core import AcvaeError, Config, in_python, stream
from chainer_acvae.data.prepare import tables
from chainer_acvae.data.readers.arrays import Arrays, as_array, as_vector, table_of
from chainer_acvae.transformer.base import NAMES, Encoder
from chainer_acvae.transformer.nuisances import nuisances_of


@dataclass(frozen=True, eq=False)
class leak_scorer:
    """For `scoring=`: minus the AUC with which adversaries tell the nuisance from the codes of a
    transformer, or of a pipeline before its predictor. Each half of the rows tests the other.

    `nuisance` names or numbers columns of X, or is a Series or DataFrame with the index of X.
    `kind` is "categorical" or "gaussian", where numbers leave that in doubt.
    """

    __module__ = "chainer_acvae"  # pickles name the public API alone

    nuisance: Any
    kind: str | None = None
    seed: int = 0

    @in_python(NAMES)
    def __call__(self, estimator: BaseEstimator, X: ArrayLike, y: ArrayLike | None = None) -> float:
        x, given = Arrays.of("X", X, {}).x, None
        if isinstance(self.nuisance, pd.Series | pd.DataFrame):
            if not (self.nuisance.index.is_unique and isinstance(X, pd.DataFrame)):
                raise AcvaeError("leak_scorer needs a DataFrame X, and an index without repeats")
            if not X.index.isin(self.nuisance.index).all():
                raise AcvaeError("the index of leak_scorer's nuisance lacks some rows of X")
            given = self.nuisance.reindex(X.index)
        elif isinstance(self.nuisance, np.ndarray):
            raise AcvaeError("leak_scorer cannot match an array to the scored rows: give a Series")
        vectors = nuisances_of(x, given, self.nuisance if given is None else None)[0]
        if isinstance(estimator, Pipeline) and hasattr(estimator, "predict") and len(estimator) > 1:
            estimator = estimator[:-1]
        if not hasattr(estimator, "transform"):
            raise AcvaeError("leak_scorer needs a transformer, or a pipeline that has one")
        needs = isinstance(estimator, Encoder) and not estimator.nuisance_columns_
        told = {"sensitive_features": given} if needs else {}
        codes = as_array("the codes", estimator.transform(X, **told))
        if codes.dtype.kind not in "buif" or not np.isfinite(codes).all():
            raise AcvaeError("the codes must be finite numbers")
        with threadpool_limits(1):
            return -max(
                self._leak(codes.astype(float), name, values) for name, values in vectors.items()
            )

    def _leak(self, codes: np.ndarray, name: str, values: ArrayLike) -> float:
        if len(codes) < 2 * MIN_TRAINING_ROWS:
            raise AcvaeError(f"leak_scorer needs {2 * MIN_TRAINING_ROWS} rows, not {len(codes)}")
        kinds = (f"{name}={self.kind}",) if self.kind else ()
        table = table_of("the scored rows", [(name, as_vector(name, values, len(codes)))])
        config = Config(data="memory", nuisance=name, kinds=kinds)
        dataset, rows, _ = tables.prepare(table, None, config, hold_out=False)
        codes, c, column = codes[rows.chosen], dataset.train.s[:, 0], dataset.schema.nuisance
        order = stream(self.seed, "scorer halves").permutation(len(c))
        order, leaks = order[np.argsort(c[order], kind="stable")], []
        for halves in (order[::2], order[1::2]), (order[1::2], order[::2]):
            z, known = (Pair(*(array[half] for half in halves)) for array in (codes, c))
            check_nuisance(known, column.continuous, name)
            seen = Exposure(known, {"sampled": z}, continuous=column.continuous, name=name)
            leaks.append(worst_leak(Probes(z.train, self.seed), seen, [TWO_LAYERS]))
        return float(np.mean([leak for leak, _ in leaks]))
