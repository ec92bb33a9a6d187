"""Read a trained model and the MNIST test set without Chainer."""

import json
import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from parity.cases.files import datasets
from parity.cases.suite import PAPER
from parity.errors import ParityError
from parity.reference.operations import Array, Tensors
from parity.whole_run import mnist

CODES_PER_BATCH, LATEST_VERSION = 250, 6


def read_model(path: Path) -> tuple[dict[str, Any], Tensors]:
    """The settings and weights in a run folder or a `model.h5`."""
    path = path / "model.h5" if path.is_dir() else path
    try:
        with h5py.File(path, "r") as file:
            if file.attrs["format_version"] > LATEST_VERSION:
                raise ParityError(f"{path} has a format version above {LATEST_VERSION}")
            weights = datasets(file)
        details = json.loads(weights.pop("acvae").tobytes())
        config = details["config"]
    except (OSError, KeyError, json.JSONDecodeError) as error:
        raise ParityError(f"cannot read the model {path}: {error}") from error
    if (config["method"], config["data"], config["validation"]) != ("censored", "mnist", False):
        raise ParityError(f"{path} is not a model of Wang et al. measured on MNIST's test set")
    if "alignment" in details or config.get("network", "mlp") != "mlp":
        raise ParityError(f"{path} is aligned, or has other networks than the paper's")
    return PAPER | config, weights


def mnist_test_set(dtype: str) -> tuple[Array, Array]:
    pixels, labels = mnist.read("t10k")
    return np.divide(pixels, 255, dtype=dtype), np.eye(mnist.CLASSES, dtype=dtype)[labels]


def evaluation_noise(settings: dict[str, Any], rows: int) -> Array:
    """The noise behind the run's reported ELBO."""
    seed = np.random.SeedSequence(settings["seed"], spawn_key=(zlib.crc32(b"evaluation"), 0))
    rng, k = np.random.default_rng(seed), settings["k"]
    size = max(1, CODES_PER_BATCH // k)
    batches = [
        rng.standard_normal((k, min(size, rows - start), settings["latent"]))
        for start in range(0, rows, size)
    ]
    return np.concatenate(batches, axis=1).astype(settings["dtype"])
