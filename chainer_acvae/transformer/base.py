"""What the estimators share: reading X as a table, and transforming it."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from chainer_acvae.core import AcvaeError, Config, Notice, counted, in_python, warn_of, warning
from chainer_acvae.data import Dataset
from chainer_acvae.data.limits import MIN_ROWS
from chainer_acvae.data.prepare import own
from chainer_acvae.data.readers.arrays import Arrays, warn_of_order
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
    not_missing: Mapping[str, str] | None = None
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
        warn_of_order(X, {NUISANCE: sensitive_features, "y": y})
        names = list(whole.x.columns) if isinstance(whole.x, pd.DataFrame) else []
        vectors, columns = nuisances_of(whole.x, sensitive_features, self.nuisance)
        if len(whole.x) < MIN_ROWS:
            raise AcvaeError(f"X has {counted(len(whole.x), 'sample')}, and fit needs {MIN_ROWS}")
        if whole.width == len(columns):
            raise AcvaeError(f"X has {whole.width} feature(s), and none besides the nuisance")
        in_x = len(columns) == len(vectors)
        settings = {"data": "memory", "nuisance": list(vectors), "seed": self._seed()}
        for name in ("missing", "device", "na_values"):
            if (value := getattr(self, name)) is not None:
                settings[name] = value
        if self._takes(y):
            vectors[TARGET], settings["target"] = y, TARGET
        ours = {column: name for name, column in columns.items()}
        ours |= {} if "y" in names else {"y": TARGET}
        for setting in ("kinds", "not_missing"):
            given = {ours.get(key, key): v for key, v in (getattr(self, setting) or {}).items()}
            settings[setting] = {k: v for k, v in given.items() if k != TARGET or k in vectors}
        features = Arrays.of("X", without(whole.x, columns.values()), vectors)
        notes: list[str] = []

        def load(config: Config) -> Dataset:
            dataset = own.load(features, None, config, hold_out=False)
            if not config.validation:
                notes.extend(dataset.notes)
                warn_of(dataset.notes)
            return dataset

        self.model_, told = self._train(settings, load, in_x)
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
        warn_of_order(X, {NUISANCE: sensitive_features})
        if isinstance(X, pd.DataFrame) and not hasattr(self, "feature_names_in_"):
            X = X.to_numpy()
        model, x = self.model_, Arrays.of("X", X, {}).x
        columns = getattr(self, "nuisance_columns_", {})  # which released pickles lack
        if isinstance(x, pd.DataFrame):
            columns = {name: column for name, column in columns.items() if column in x.columns}
        elif math.prod(x.shape[1:]) != self.n_features_in_:
            self._check_features_alone(x.shape[1], columns, sensitive_features is not None)
            columns = {}
        elif hasattr(self, "feature_names_in_"):
            x = pd.DataFrame(x, columns=self.feature_names_in_)
        # A model that does not read the nuisance still says when a group is new.
        vectors = {name: column_of(x, column) for name, column in columns.items()}
        known = [column.name for column in model.schema.nuisances]
        if sensitive_features is not None and (
            model.encoding_takes_s or np.shape(sensitive_features)[:1] == (len(x),)
        ):
            vectors = by_name(sensitive_features, known)
        if model.encoding_takes_s and not vectors and known[0] not in getattr(x, "columns", ()):
            raise AcvaeError(
                f"{model.why_encoding_takes_s} also needs the nuisance: pass sensitive_features "
                "or, for Pipeline.predict and cross-validation, keep it in X and set nuisance"
            )
        arrays = Arrays.of("X", without(x, columns.values()), vectors)
        return serving.all_codes(model, arrays, self.mean, model.config.seed, self.noise)

    def _check_features_alone(self, width: int, nuisances: dict[str, Any], beside: bool) -> None:
        """An array may leave out the nuisances, but nothing shows which columns it has left out."""
        fitted, names = self.n_features_in_, list(getattr(self, "feature_names_in_", ()))
        places = [names.index(column) if names else column for column in nuisances.values()]
        problem = (
            f"X has {width} features, but {type(self).__name__} is expecting {fitted} features "
            "as input"
        )
        if width != fitted - len(places):
            raise AcvaeError(problem)
        if min(places) >= width:  # they came last, so no feature has moved
            return
        if not beside:
            raise AcvaeError(f"{problem}. To leave out the nuisance, pass it as {NUISANCE}")
        warn_of([warning(f"{problem}, so the nuisance is taken for what it lacks.")])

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
        tags.transformer_tags.preserves_dtype = [getattr(self, "dtype", "float32")]
        return tags

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))
