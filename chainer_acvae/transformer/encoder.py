"""One of the methods as a scikit-learn transformer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chainer_acvae import methods
from chainer_acvae.aligning import choice
from chainer_acvae.core import SETTINGS, WEIGHTS, AcvaeError
from chainer_acvae.data import Dataset
from chainer_acvae.inference.model import Model
from chainer_acvae.training import cautions, environment, recipe
from chainer_acvae.training.loop import Training
from chainer_acvae.transformer.base import Encoder, Loader

WATCHED_ROWS = 256  # training evaluates these at its end, to notice divergence
WITH_A_METHOD = {"method": "invariant", "cond": "partial", "hidden": 64}  # or with a weight


@dataclass(kw_only=True, eq=False, repr=False)
class InvariantEncoder(Encoder):
    """Codes of X that hide `sensitive_features`. It trains in memory, on every complete row.

    The parameters are the flags of `acvae train`. With no method and no weight, those that are
    None follow the data, by our recipe, and the codes are made to keep `y` if it is given.
    `nuisance` names or numbers the columns of X to hide, in place of `sensitive_features`.
    `kinds` maps a column of X, "sensitive_features" or "y" to its kind. With `mean`, `transform`
    gives posterior means, which leak more than the sampled codes. After `fit`, `model_` is the
    `Model`, and `notes_` says what was decided about the data.
    `map` and `blur` are those of `acvae align`, our addition.
    """

    __module__ = "chainer_acvae"  # pickles name the public API alone

    method: str | None = None
    cond: str | None = None
    lambda_: float | None = None
    gamma: float | None = None
    beta: float | None = None
    alpha: float | None = None
    k: int = 1
    latent: int | None = None
    hidden: int | None = None
    layers: int | None = None
    network: str | Callable[..., Any] = "mlp"
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    dtype: str = "float32"
    engine: str | None = None
    threads: int | None = None
    map: str | None = None
    blur: float | None = None

    @property
    def _follows_recipe(self) -> bool:
        return all(getattr(self, name) is None for name in ("method", *WEIGHTS))

    def _takes(self, y: ArrayLike | None) -> bool:
        if self._follows_recipe:
            return y is not None and np.asarray(y).shape[1:] in ((), (1,))
        method = methods.configure(method=self.method or WITH_A_METHOD["method"]).method
        supervised = methods.METHODS[method].supervised
        if supervised and y is None:
            raise AcvaeError(f"method={self.method!r} predicts a target, so fit needs y")
        return supervised or (self.map not in (None, "none") and y is not None)

    def _train(self, settings: dict[str, Any], load: Loader, in_x: bool) -> tuple[Model, list[str]]:
        given = {k: v for k, v in self.get_params().items() if k in SETTINGS.values()}
        given = {k: v for k, v in given.items() if v is not None} | settings
        if self._follows_recipe:
            dataset = load(recipe.for_reading(given))
            config = methods.configure(**recipe.completed(given, dataset, not in_x))
            told = [recipe.described(config)]
        else:
            config = methods.configure(**WITH_A_METHOD | given)
            dataset, told = load(config), list(cautions.uncensored(config))
        if config.aligns:
            recipe.check_map(config.map, dataset.train)
        watched = Dataset(dataset.schema, dataset.train, dataset.train[:WATCHED_ROWS])
        training = Training(environment.resolve(config), watched, self.engine)
        cautions.refuse_unused_forward(training.method)
        training.skip_to(config.epochs)
        model = training.model
        if config.aligns:
            model, notes = choice.as_configured(model, dataset)
            told += notes
        return model, [*told, *cautions.collapsed(model, dataset.train)]
