"""The paper's run as plain bytes, from which a port can reach the portable engine's hash."""

from pathlib import Path

import numpy as np

from chainer_acvae import data, methods
from chainer_acvae.core import storage
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training import environment
from chainer_acvae.training.updater import EpochIterator


def write_inputs(folder: Path, steps: int) -> str:
    """inputs.bin and weights.bin, as docs/portable.md lays them out. Gives the latter's hash."""
    config = environment.resolve(methods.configure(lambda_=20, engine="portable", device="cpu"))
    dataset = data.load(config)
    method = methods.build(config, dataset.schema.layouts)
    batches = EpochIterator(method, dataset.train)
    with storage.replacing(folder / "inputs.bin") as file:
        file.writelines(map(_bytes, method.networks.weights().values()))
        for _ in range(steps):
            batch = next(batches)
            file.writelines(map(_bytes, (batch.x, batch.s, batch.noise)))
            method.step(batch)
    weights = method.networks.weights()
    storage.write_atomically(folder / "weights.bin", b"".join(map(_bytes, weights.values())))
    return weights_sha256(weights)


def _bytes(array: np.ndarray) -> bytes:
    return array.astype("<f4").tobytes()
