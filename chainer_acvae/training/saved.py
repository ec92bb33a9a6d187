"""A saved model together with the data that it was trained on."""

from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from chainer_acvae import data, methods
from chainer_acvae.core import SHIPPED_DATA, AcvaeError
from chainer_acvae.data import Dataset
from chainer_acvae.inference import places
from chainer_acvae.inference.model import Model, load
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training.metrics import OF_THE_ADVERSARY, Evaluator


def open_run(path: str | Path, device: str = "cpu", network: Any = None) -> tuple[Model, Dataset]:
    model = load(path, device, network=network)
    # A lone model.h5 knows only its schema.
    trained_on = places.record_in(Path(path)).get("data_sha256")
    for file in model.config.files if not trained_on else ():
        if file not in SHIPPED_DATA and not Path(file).exists():
            raise AcvaeError(
                f"there is no {file}, and a model alone does not say where its data are: give its "
                f"run's folder, or put {Path(file).name} beside it"
            )

    def is_own(dataset: Dataset) -> bool:
        return dataset.schema == model.schema and (not trained_on or trained_on == dataset.sha256())

    if not is_own(dataset := data.reopen(model.config, is_own)):
        files = " or ".join(model.config.files)
        raise AcvaeError(f"{files} has changed since this model was trained on it")
    return model, dataset


def evaluate(model: Model, dataset: Dataset) -> dict[str, float | str]:
    """On the run's own device and machine, these are the figures of its metrics.json."""
    with threadpool_limits(model.config.threads, "blas"):
        metrics = Evaluator(model, dataset.test)()
    if _has_untrained_adversary(model):  # its score would pass for no leak
        metrics = {k: v for k, v in metrics.items() if not k.startswith(OF_THE_ADVERSARY)}
    return {**metrics, "weights_sha256": weights_sha256(model.weights())}


def _has_untrained_adversary(model: Model) -> bool:
    """Weights that were given may have lacked it."""
    if model.config.epochs:
        return False
    new, weights = methods.build(model.config, model.method.layouts), model.weights()
    return all(
        np.array_equal(weights[name], array)
        for name, array in new.networks.weights().items()
        if name.startswith("adversary/")
    )
