"""A saved model together with the data that it was trained on."""

from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from chainer_acvae import data
from chainer_acvae.core import AcvaeError, storage
from chainer_acvae.data import Dataset
from chainer_acvae.inference.model import Model, load
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training.folder import RECORDS
from chainer_acvae.training.metrics import Evaluator


def open_run(path: str | Path, device: str = "cpu", network: Any = None) -> tuple[Model, Dataset]:
    model = load(path, device, network=network)
    # A lone model.h5 knows only its schema.
    records = (file for name in RECORDS if (file := Path(path, name)).is_file())
    trained_on = next((storage.read_json(file).get("data_sha256") for file in records), None)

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
    return {**metrics, "weights_sha256": weights_sha256(model.weights())}
