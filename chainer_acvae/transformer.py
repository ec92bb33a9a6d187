"""The methods as a scikit-learn transformer."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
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
from chainer_acvae.training import cautions, environment
from chainer_acvae.training.loop import Training

NUISANCE, TARGET = "sensitive_features", "(y)"  # no column of X is likely to have these names
PHRASES = {
    "leave it out with --ignore": "drop it from X",
    "--nuisance": NUISANCE,
    "a --target": "y",
    "--target": "y",
    "--seed": "random_state",
    f"'{TARGET}=": "'y=",
    "the nuisance, s: ": "the nuisance: ",
}
WATCHED_ROWS = 256  # training evaluates these after each epoch, to notice divergence


@dataclass(kw_only=True, eq=False, repr=False)
class InvariantEncoder(TransformerMixin, BaseEstimator):
    """Codes of X that hide `sensitive_features`. It trains in memory, on every complete row.

    The parameters are the flags of `acvae train`; a weight of None takes the method's default.
    `nuisance` names or numbers the columns of X to hide, in place of `sensitive_features`.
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
    nuisance: Any = None
    mean: bool = False
    noise: str = "batch"
    device: str | int = "cpu"
    random_state: int | np.random.RandomState | None = None

    @python_errors(PHRASES)
    def fit(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> Self:
        """`y` is used by the supervised methods alone."""
        X = X.to_pandas() if hasattr(X, "to_pandas") else X
        whole = Arrays.of("X", X, {})
        names = list(whole.x.columns) if isinstance(whole.x, pd.DataFrame) else []
        vectors, columns = self._nuisances(whole.x, sensitive_features)
        settings = {name: value for name, value in self.get_params().items() if value is not None}
        for name in ("mean", "noise", "nuisance", "random_state", "kinds"):
            settings.pop(name, None)
        config = methods.configure(
            **settings, data="memory", nuisance=list(vectors), seed=self._seed()
        )
        if methods.METHODS[config.method].supervised:
            if y is None:
                raise AcvaeError(f"method={config.method!r} predicts a target, so fit needs y")
            vectors[TARGET], config = y, config.replace(target=TARGET)
        ours = {column: name for name, column in columns.items()}
        kinds = {ours.get(key, key): kind for key, kind in (self.kinds or {}).items()}
        if "y" not in names and (kind := kinds.pop("y", None)) and TARGET in vectors:
            kinds[TARGET] = kind
        config = environment.resolve(config.replace(kinds=kinds))
        features = Arrays.of("X", _without(whole.x, columns.values()), vectors)
        dataset = own.load(features, None, config, hold_out=False)
        warn_of([*dataset.notes, *cautions.uncensored(config)], PHRASES)
        schema, rows = dataset.schema, dataset.train
        training = Training(config, Dataset(schema, rows, rows[:WATCHED_ROWS]))
        training.run()

        warn_of(cautions.collapsed(training.model, rows), PHRASES)

        self.model_, self.nuisance_columns_ = training.model, columns
        self.notes_ = tuple(in_python(note, PHRASES) for note in dataset.notes)
        self.n_features_in_ = whole.width
        self.__dict__.pop("feature_names_in_", None)
        if names:
            self.feature_names_in_ = np.array(names, object)
        return self

    @python_errors(PHRASES)
    def transform(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """cond="full" needs the nuisance too: in X, as in `fit`, or as `sensitive_features`."""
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
        if model.method.encoder_takes_s:
            vectors = {name: _column(x, column) for name, column in columns.items()}
            if sensitive_features is not None:
                known = [column.name for column in model.schema.nuisances]
                vectors = _by_name(sensitive_features, known)
            if not vectors and model.schema.nuisance.name not in getattr(x, "columns", ()):
                raise AcvaeError(
                    "this encoder (--cond full) also needs the nuisance: pass sensitive_features "
                    "or, for Pipeline.predict and cross-validation, keep it in X and set nuisance"
                )
        arrays = Arrays.of("X", _without(x, columns.values()), vectors)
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

    def _nuisances(self, x: Any, given: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """By the model's name for each: its values, and the column of X that holds it, if any."""
        if (given is None) == (self.nuisance is None):
            raise AcvaeError(
                "fit needs sensitive_features (in a Pipeline, STEP__sensitive_features), or else "
                "nuisance to name columns of X; but not both"
            )
        available = list(x.columns) if isinstance(x, pd.DataFrame) else range(x.shape[1])
        if given is None:
            labels = list(self.nuisance) if np.ndim(self.nuisance) else [self.nuisance]
            if absent := [label for label in labels if label not in available]:
                raise AcvaeError(f"X has no column {absent[0]!r} for nuisance")
            given = _column(x, labels)
        else:
            given = given.to_pandas() if hasattr(given, "to_pandas") else given
            labels = list(getattr(given, "columns", [getattr(given, "name", None)]))
            labels = [label if isinstance(label, str) else None for label in labels]
        count = np.shape(given)[1] if np.ndim(given) == 2 else 1
        labels = labels if len(labels) == count else [None] * count
        names = (
            [NUISANCE]
            if count == 1
            else [
                label if isinstance(label, str) else f"{NUISANCE}{n}"
                for n, label in enumerate(labels)
            ]
        )
        columns = {n: label for n, label in zip(names, labels, strict=True) if label in available}
        return _by_name(given, names), columns


def _by_name(values: Any, names: list[str]) -> dict[str, Any]:
    if len(names) == 1:
        return {names[0]: values}
    frame = pd.DataFrame(values)
    if set(names) <= set(frame.columns):
        return {name: frame[name] for name in names}
    if frame.shape[1] != len(names):
        raise AcvaeError(f"sensitive_features needs a column for each of {', '.join(names)}")
    return {name: frame.iloc[:, place] for place, name in enumerate(names)}


def _column(x: Any, label: Any) -> Any:
    return x[label] if isinstance(x, pd.DataFrame) else x[:, label]


def _without(x: Any, labels: Iterable[Any]) -> Any:
    if not (labels := list(labels)):
        return x
    return x.drop(columns=labels) if isinstance(x, pd.DataFrame) else np.delete(x, labels, axis=1)
