"""What the estimators share: reading X as a table, and transforming it."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from chainer_acvae.core import AcvaeError, Config, Notice, in_python, warn_of
from chainer_acvae.data import Dataset
from chainer_acvae.data.prepare import own
from chainer_acvae.data.readers.arrays import Arrays
from chainer_acvae.inference import serving
from chainer_acvae.inference.model import Model
from chainer_acvae.transformer.nuisances import NUISANCE, by_name, column_of, nuisances_of, without

TARGET = "(y)"  # no column of X is likely to have this name
NAMES = {"nuisance": NUISANCE, "target": "y", TARGET: "y", "seed": "random_state"}
NAMES["leave out"] = "drop it from X"

Loader = Callable[[Config], Dataset]


@dataclass(kw_only=True, eq=False, repr=False)
class Encoder(TransformerMixin, BaseEstimator):
    __metadata_request__fit = {"sensitive_features": True}
    __metadata_request__transform = {"sensitive_features": True}

    kinds: Mapping[str, str] | None = None
    missing: str = "drop"
    na_values: Sequence[str | float] | None = None
    nuisance: Any = None
    mean: bool = False
    noise: str = "batch"
    device: str | int = "cpu"
    random_state: int | np.random.RandomState | None = None

    def _takes(self, y: Any) -> bool:
        raise NotImplementedError

    def _train(self, settings: dict[str, Any], load: Loader, in_x: bool) -> tuple[Model, list[str]]:
        """With what to tell the user. `in_x` is whether `transform` will find the nuisances."""
        raise NotImplementedError

    @in_python(NAMES)
    def fit(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> Self:
        whole = Arrays.of("X", X, {})
        names = list(whole.x.columns) if isinstance(whole.x, pd.DataFrame) else []
        vectors, columns = nuisances_of(whole.x, sensitive_features, self.nuisance)
        in_x = len(columns) == len(vectors)
        settings = {"data": "memory", "nuisance": list(vectors), "seed": self._seed()}
        for name in ("missing", "device", "na_values"):
            if (value := getattr(self, name)) is not None:
                settings[name] = value
        if self._takes(y):
            vectors[TARGET], settings["target"] = y, TARGET
        ours = {column: name for name, column in columns.items()}
        kinds = {ours.get(key, key): kind for key, kind in (self.kinds or {}).items()}
        if "y" not in names and (kind := kinds.pop("y", None)) and TARGET in vectors:
            kinds[TARGET] = kind
        features = Arrays.of("X", without(whole.x, columns.values()), vectors)
        notes: list[str] = []

        def load(config: Config) -> Dataset:
            dataset = own.load(features, None, config, hold_out=False)
            if not config.validation:
                notes.extend(dataset.notes)
                warn_of(dataset.notes)
            return dataset

        self.model_, told = self._train(settings | {"kinds": kinds}, load, in_x)
        warn_of(told)
        self.nuisance_columns_ = columns
        self.notes_ = tuple(map(str, notes + [n for n in told if not isinstance(n, Notice)]))
        self.n_features_in_ = whole.width
        self.__dict__.pop("feature_names_in_", None)
        if names:
            self.feature_names_in_ = np.array(names, object)
        return self

    @in_python(NAMES)
    def transform(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """Aligned or with cond="full", it needs the nuisance: in X, or as `sensitive_features`."""
        check_is_fitted(self)
        X = X.to_pandas() if hasattr(X, "to_pandas") else X
        if isinstance(X, pd.DataFrame) and not hasattr(self, "feature_names_in_"):
            X = X.to_numpy()
        model, x = self.model_, Arrays.of("X", X, {}).x
        columns = getattr(self, "nuisance_columns_", {})  # which released pickles lack
        if isinstance(x, pd.DataFrame):
            columns = {name: column for name, column in columns.items() if column in x.columns}
        elif x.shape[1] != self.n_features_in_:  # an array of the features alone
            columns = {}
        elif hasattr(self, "feature_names_in_"):
            x = pd.DataFrame(x, columns=self.feature_names_in_)
        vectors = {}
        if model.encoding_takes_s:
            vectors = {name: column_of(x, column) for name, column in columns.items()}
            if sensitive_features is not None:
                known = [column.name for column in model.schema.nuisances]
                vectors = by_name(sensitive_features, known)
            if not vectors and model.schema.nuisance.name not in getattr(x, "columns", ()):
                raise AcvaeError(
                    f"{model.why_encoding_takes_s} also needs the nuisance: pass "
                    "sensitive_features or, for Pipeline.predict and cross-validation, keep it in "
                    "X and set nuisance"
                )
        arrays = Arrays.of("X", without(x, columns.values()), vectors)
        return serving.all_codes(model, arrays, self.mean, model.config.seed, self.noise)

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
