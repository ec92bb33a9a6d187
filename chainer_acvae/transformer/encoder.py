"""One of the methods as a scikit-learn transformer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chainer_acvae import methods
from chainer_acvae.aligning import choice
from chainer_acvae.core import SETTINGS, AcvaeError
from chainer_acvae.data import Dataset
from chainer_acvae.inference.model import Model
from chainer_acvae.training import cautions, environment
from chainer_acvae.training.loop import Training
from chainer_acvae.transformer.base import Encoder, Loader

WATCHED_ROWS = 256  # training evaluates these after each epoch, to notice divergence


@dataclass(kw_only=True, eq=False, repr=False)
class InvariantEncoder(Encoder):
    """Codes of X that hide `sensitive_features`. It trains in memory, on every complete row.

    The parameters are the flags of `acvae train`; a weight of None takes the method's default.
    `nuisance` names or numbers the columns of X to hide, in place of `sensitive_features`.
    `kinds` maps a column of X, "sensitive_features" or "y" to its kind. With `mean`, `transform`
    gives posterior means, which leak more than the sampled codes. After `fit`, `model_` is the
    `Model`, and `notes_` says what was decided about the data. `y` is used by the supervised
    methods, and by a map. `map` and `blur` are those of `acvae align`, our addition.
    """

    __module__ = "chainer_acvae"  # pickles name the public API alone

    method: str = "invariant"
    cond: str = "partial"
    lambda_: float | None = None
    gamma: float | None = None
    beta: float | None = None
    alpha: float | None = None
    k: int = 1
    latent: int = 20
    hidden: int = 64
    layers: int = 1
    network: str | Callable[..., Any] = "mlp"
    epochs: int = 100
    batch_size: int = 100
    learning_rate: float = 1e-3
    dtype: str = "float32"
    engine: str = "fused"
    threads: int | None = None
    map: str = "none"
    blur: float | None = None

    def _takes(self, y: Any) -> bool:
        supervised = methods.METHODS[methods.configure(method=self.method).method].supervised
        if supervised and y is None:
            raise AcvaeError(f"method={self.method!r} predicts a target, so fit needs y")
        return supervised or (self.map != "none" and y is not None)

    def _train(self, settings: dict[str, Any], load: Loader, in_x: bool) -> tuple[Model, list[str]]:
        choice.check_options(self.map, self.blur)
        own = {
            k: v for k, v in self.get_params().items() if k in SETTINGS.values() and v is not None
        }
        config = environment.resolve(methods.configure(**own | settings))
        dataset = load(config)
        training = Training(
            config, Dataset(dataset.schema, dataset.train, dataset.train[:WATCHED_ROWS])
        )
        training.run()
        model, told = training.model, list(cautions.uncensored(config))
        if self.map != "none" or self.blur:
            aligned = choice.align(model, dataset.train, self.map, self.blur, config.seed)
            model, told = aligned.model, list(aligned.notes)
        return model, [*told, *cautions.collapsed(model, dataset.train)]
