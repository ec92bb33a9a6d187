"""What the estimators share: reading X as a table, and transforming it."""

import math
import numbers
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from chainer_acvae.core import (
    AcvaeError,
    Config,
    Notice,
    counted,
    in_python,
    refuse_ambiguous,
    warn_of,
)
from chainer_acvae.data import Dataset
from chainer_acvae.data.limits import MIN_ROWS
from chainer_acvae.data.prepare import own
from chainer_acvae.data.readers.arrays import Arrays, check_order
from chainer_acvae.inference import serving
from chainer_acvae.inference.model import Model
from chainer_acvae.transformer.nuisances import NUISANCE, by_name, column_of, nuisances_of, without

TARGET = "(y)"  # no column of X is likely to have this name
NAMES = {"nuisance": NUISANCE, "target": "y", TARGET: "y", "seed": "random_state"}
NAMES["leave out"] = "drop it from X"

Loader = Callable[[Config], Dataset]

# For noise="row". They are kept beside the models, so that no pickle holds one.
_row_seeds: WeakKeyDictionary[Model, int] = WeakKeyDictionary()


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

    def _takes(self, y: ArrayLike | None) -> bool:
        raise NotImplementedError

    def _train(self, settings: dict[str, Any], load: Loader, in_x: bool) -> tuple[Model, list[str]]:
        """With what to tell the user. `in_x` is whether `transform` will find the nuisances."""
        raise NotImplementedError

    @in_python(NAMES)
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        sensitive_features: ArrayLike | None = None,
    ) -> Self:
        whole = Arrays.of("X", X, {})
        check_order(X, {NUISANCE: sensitive_features, "y": y})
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
                refuse_ambiguous(dataset.notes)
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
    def transform(
        self, X: ArrayLike, *, sensitive_features: ArrayLike | None = None, seed: int | None = None
    ) -> np.ndarray:
        """Aligned or with cond="full", it needs the nuisance: in X, or as `sensitive_features`.

        The noise is new at every call, unless a secret `seed` is given.
        """
        check_is_fitted(self)
        X = X.to_pandas() if hasattr(X, "to_pandas") else X
        check_order(X, {NUISANCE: sensitive_features})
        if isinstance(X, pd.DataFrame) and not hasattr(self, "feature_names_in_"):
            X = X.to_numpy()
        model, columns = self.model_, self.nuisance_columns_
        x = Arrays.of("X", X, {}).x
        if isinstance(x, pd.DataFrame):
            columns = {name: column for name, column in columns.items() if column in x.columns}
        elif (width := math.prod(x.shape[1:])) != self.n_features_in_:
            raise AcvaeError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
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
        if seed is None and self.noise == "row":
            seed = _row_seeds.setdefault(model, secrets.randbits(256))
        return serving.all_codes(model, arrays, serving.Sampling(self.mean, seed, self.noise))

    def fit_transform(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        sensitive_features: ArrayLike | None = None,
    ) -> np.ndarray:
        self.fit(X, y, sensitive_features=sensitive_features)
        return self.transform(X, sensitive_features=sensitive_features)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"z{n}" for n in range(self.model_.config.latent)], object)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "notes_" in state:  # a warning may quote a row
            state["notes_"] = tuple(n for n in state["notes_"] if not n.startswith("Warning"))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "model_" in state:
            state.setdefault("nuisance_columns_", {})  # version 1 has none
        super().__setstate__(state)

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
