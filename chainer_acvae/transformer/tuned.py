"""The search of `acvae tune` as a scikit-learn transformer."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from chainer_acvae.core import AcvaeError, Config, warning
from chainer_acvae.data import Dataset
from chainer_acvae.inference.model import Model
from chainer_acvae.training import environment
from chainer_acvae.training.loop import Diverged, Training
from chainer_acvae.transformer.base import Encoder, Loader
from chainer_acvae.tuning import STEPS
from chainer_acvae.tuning.limit import Limit
from chainer_acvae.tuning.plan import on_fastest_engine
from chainer_acvae.tuning.search import Search
from chainer_acvae.tuning.trial import Candidate, run_trial

BLIND = (
    "The nuisance is not among the columns of X, so only models that transform without it were "
    "tried. Aligned ones may keep more: set blind=False, and give transform sensitive_features."
)


@dataclass(kw_only=True, eq=False, repr=False)
class TunedEncoder(Encoder):
    """The codes that keep most of y, or else of X, while the nuisance's AUC is within `max_leak`.

    It is our addition. `blind` allows only models that transform without the nuisance; by default
    it holds unless the nuisance is a column of X. After `fit`, `search_` is as in tune.json.
    The other parameters are those of `InvariantEncoder`.
    """

    __module__ = "chainer_acvae"  # pickles name the public API alone

    max_leak: float = 0.6
    steps: int = STEPS
    blind: bool | None = None

    def _takes(self, y: ArrayLike | None) -> bool:
        return y is not None

    def _train(self, settings: dict[str, Any], load: Loader, in_x: bool) -> tuple[Model, list[str]]:
        limit = Limit(self.max_leak)
        if self.mean:
            raise AcvaeError("max_leak holds for sampled codes, and mean=True would leak far more")
        blind = not in_x if self.blind is None else self.blind
        config = on_fastest_engine(Config(**settings, cond="partial", threads=1))
        search = Search(config, load, self.steps, blind)
        models, candidates, whole = {}, list[Candidate](), search.whole
        told = list(search.notes)
        if blind and self.blind is None and not told:
            told.append(BLIND)
        for trial, maps in search.trials.items():
            try:
                model, found = run_trial(trial, search.complete, search.dataset, maps)
            except Diverged as error:
                told.append(warning(f"a trial of {trial.method} failed: {error}."))
                continue
            models[model.config], candidates = model, candidates + found
        if not candidates:
            raise Diverged("every trial diverged")

        def train(final: Config) -> Model:
            rows = Dataset(whole.schema, whole.train, whole.train[:1])
            (training := Training(environment.resolve(final), rows)).skip_to(final.epochs)
            return training.model

        model, outcome = search.finish(candidates, models.__getitem__, train, limit)
        self.search_ = outcome.to_json()
        return model, [*told, *outcome.warnings()]
