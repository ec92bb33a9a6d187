"""The audit of a trained model, as the content of audit.json."""

import functools
from typing import Any

import numpy as np

from chainer_acvae.auditing.features import raw_features
from chainer_acvae.auditing.invented import invented_outputs
from chainer_acvae.auditing.rows import Pair, majority_share
from chainer_acvae.auditing.scores import predictor_scores, quartile_groups
from chainer_acvae.auditing.whole import DESCRIPTIONS, Options, audit_rows, bounded
from chainer_acvae.core import AcvaeError
from chainer_acvae.data import Dataset, Split
from chainer_acvae.inference.model import Model
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training.cautions import collapsed


def audit_model(model: Model, dataset: Dataset, options: Options) -> dict[str, Any]:
    method, dataset = model.method, bounded(dataset.as_released(), seed := options.seed)
    train, test = dataset.train, dataset.test
    training_noise, test_noise = 2 * seed, 2 * seed + 1
    codes = {
        kind: Pair(
            model.codes(train.x, train.s, mean=kind == "mean", seed=training_noise),
            model.codes(test.x, test.s, mean=kind == "mean", seed=test_noise),
        )
        for kind in (("sampled", "mean") if model.has_noise else ("sampled",))
    }
    raw, raw_description = raw_features(Pair(train.x, test.x), method.layouts.x, seed)
    descriptions = DESCRIPTIONS | {"raw": raw_description}
    posteriors = None
    if model.has_noise:
        posteriors = Pair(model.posteriors(train.x, train.s), model.posteriors(test.x, test.s))
    else:
        descriptions["sampled"] = "deterministic codes"
    cautions = list(collapsed(model, train))
    inventing = functools.partial(invented_outputs, model, train)
    found = audit_rows(
        codes | {"raw": raw}, descriptions, dataset, options, posteriors, cautions, inventing
    )
    return found | {
        "weights_sha256": weights_sha256(model.weights()),
        "method": model.config.method,
        "held_out": "validation" if model.config.validation else "test",
        "predictor": _predictor(model, test, codes),
    }


def _predictor(model: Model, test: Split, codes: dict[str, Pair]) -> dict[str, Any] | None:
    if not model.method.supervised or model.schema.target is None or test.y is None:
        return None
    if not (known := test.has_target).any():
        return None
    subjects = None if test.subjects is None else test.subjects[known]
    s, y = test.s[known, model.schema.nuisance_place], test.y[known, 0]
    continuous = model.schema.target.continuous
    groups = quartile_groups(s) if model.schema.nuisance.continuous else s
    outputs = {kind: model.predictor_outputs(pair.test[known]) for kind, pair in codes.items()}
    if not all(np.isfinite(values).all() for values in outputs.values()):
        raise AcvaeError("the model's predictions are not all finite: did training diverge?")
    return {
        "target": model.schema.target.name,
        "majority_share": None if continuous else majority_share(y),
        "results": [
            {"codes": kind, **predictor_scores(values, y, groups, continuous, subjects)}
            for kind, values in outputs.items()
        ],
    }
