"""The methods as a scikit-learn transformer."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from chainer_acvae import methods
from chainer_acvae.core import AcvaeError
from chainer_acvae.core.python_words import in_python, python_errors, warn_of
from chainer_acvae.data import Dataset
from chainer_acvae.data.prepare import own
from chainer_acvae.data.readers.arrays import Arrays
from chainer_acvae.inference import serving
from chainer_acvae.training import environment
from chainer_acvae.training.loop import Training

NUISANCE, TARGET = "sensitive_features", "(y)"  # no column of X is likely to have these names
PHRASES = {
    "leave it out with --ignore": "drop it from X",
    "--nuisance": NUISANCE,
    "a --target": "y",
    "--target": "y",
    "--seed": "random_state",
    f"'{TARGET}=": "'y=",
    "the nuisance, s: ": f"the nuisance, {NUISANCE}: ",
    "the nuisance, as s": f"the nuisance, as {NUISANCE}",
}
WATCHED_ROWS = 256  # training evaluates these after each epoch, to notice divergence


@dataclass(kw_only=True, eq=False, repr=False)
class InvariantEncoder(TransformerMixin, BaseEstimator):
    """Codes of X that hide `sensitive_features`. It trains in memory, on every complete row.

    The parameters are the flags of `acvae train`; a weight of None takes the method's default.
    `kinds` maps a column of X, "sensitive_features" or "y" to its kind. With `mean`, `transform`
    gives posterior means, which leak more than the sampled codes. After `fit`, `model_` is the
    `Model`, and `notes_` says what was decided about the data.
    """

    __module__ = "chainer_acvae"  # pickles name the public API alone
    __metadata_request__fit = {"sensitive_features": True}
    __metadata_request__transform = {"sensitive_features": True}

    method: str = "invariant"
    cond: str = "partial"
    lambda_: float | None = None
    gamma: float | None = None
    beta: float | None = None
    alpha: float | None = None
    latent: int = 20
    hidden: int = 64
    layers: int = 1
    epochs: int = 100
    batch_size: int = 100
    learning_rate: float = 1e-3
    kinds: Mapping[str, str] | None = None
    missing: str = "drop"
    na_values: Sequence[str | float] | None = None
    mean: bool = False
    device: str | int = "cpu"
    random_state: int | np.random.RandomState | None = None

    @python_errors(PHRASES)
    def fit(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> Self:
        """`y` is used by the supervised methods alone."""
        if sensitive_features is None:
            raise AcvaeError(
                "fit needs sensitive_features; in a Pipeline, give STEP__sensitive_features"
            )
        settings = {name: value for name, value in self.get_params().items() if value is not None}
        for name in ("mean", "random_state", "kinds"):
            settings.pop(name, None)
        config = methods.configure(**settings, data="memory", nuisance=NUISANCE, seed=self._seed())
        vectors = {NUISANCE: sensitive_features}
        if methods.METHODS[config.method].supervised:
            if y is None:
                raise AcvaeError(f"method={config.method!r} predicts a target, so fit needs y")
            vectors[TARGET], config = y, config.replace(target=TARGET)
        arrays = Arrays.of("X", X, vectors)
        names = list(arrays.x.columns) if isinstance(arrays.x, pd.DataFrame) else []
        kinds = dict(self.kinds or {})
        if "y" not in names and (kind := kinds.pop("y", None)) and TARGET in vectors:
            kinds[TARGET] = kind
        config = environment.resolve(config.replace(kinds=kinds))
        features = arrays
        if (own_name := getattr(sensitive_features, "name", None)) in names:
            features = Arrays.of("X", pd.DataFrame(arrays.x).drop(columns=own_name), vectors)
        dataset = own.load(features, None, config, hold_out=False)
        warn_of(dataset.notes, PHRASES)
        schema, rows = dataset.schema, dataset.train
        training = Training(config, Dataset(schema, rows, rows[:WATCHED_ROWS]))
        training.run()

        self.model_ = training.model
        self.notes_ = tuple(in_python(note, PHRASES) for note in dataset.notes)
        self.n_features_in_ = arrays.width
        self.__dict__.pop("feature_names_in_", None)
        if names:
            self.feature_names_in_ = np.array(names, object)
        return self

    @python_errors(PHRASES)
    def transform(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """`sensitive_features` is needed only with cond="full"."""
        check_is_fitted(self)
        if isinstance(X, pd.DataFrame) and not hasattr(self, "feature_names_in_"):
            X = X.to_numpy()
        needed = sensitive_features if self.model_.method.encoder_takes_s else None
        arrays = serving.arrays_of(self.model_, X, needed)
        return serving.all_codes(self.model_, arrays, self.mean, self.model_.config.seed)

    def fit_transform(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> np.ndarray:
        self.fit(X, y, sensitive_features=sensitive_features)
        return self.transform(X, sensitive_features=sensitive_features)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"z{n}" for n in range(self.model_.config.latent)], object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")  # or `lambda_` would pass for a fitted attribute

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = not self.mean
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))
