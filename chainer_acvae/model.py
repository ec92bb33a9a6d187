"""A trained model: load it, encode, decode."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chainer_acvae import losses, methods, storage
from chainer_acvae.compat import chainer
from chainer_acvae.config import Config
from chainer_acvae.datasets import Schema
from chainer_acvae.devices import resolve_device, to_host
from chainer_acvae.errors import AcvaeError
from chainer_acvae.methods import Method
from chainer_acvae.streams import stream

ROWS_AT_ONCE = 2048


class Model:
    """Networks with the configuration and the preprocessing that they were trained under."""

    def __init__(self, method: Method, schema: Schema) -> None:
        self.method, self.schema, self.config = method, schema, method.config

    def save(self, path: str | Path) -> None:
        details = {"config": self.config.to_json(), "schema": self.schema.to_json()}
        storage.write_archive(Path(path), "model", self.method.networks.weights(), details)

    def encode(
        self, x: ArrayLike, s: ArrayLike | None = None, *, mean: bool = False, seed: int = 0
    ) -> np.ndarray:
        """A sampled code per row; with `mean`, the posterior mean, which leaks more."""
        rows = np.asarray(x, self.config.dtype).reshape(len(np.asarray(x)), -1)
        return self.codes(rows, self._nuisance(s, len(rows)), mean=mean, seed=seed)

    def decode(self, z: ArrayLike, s: ArrayLike | None = None) -> np.ndarray:
        """The data that each code stands for under the nuisance value `s`."""
        codes = np.asarray(z, self.config.dtype)
        return self.reconstructions(codes, self._nuisance(s, len(codes)))

    def _nuisance(self, s: ArrayLike | None, rows: int) -> np.ndarray | None:
        return None if s is None else np.broadcast_to(s, rows).astype(self.config.dtype)[:, None]

    # The methods below take and give rows in the stored form of `Layout`.

    def codes(
        self, x: np.ndarray, s: np.ndarray | None, *, mean: bool = False, seed: int = 0
    ) -> np.ndarray:
        method, latent = self.method, self.config.latent
        if method.encoder_takes_s and s is None:
            raise AcvaeError(f"this encoder also needs the nuisance, {self.schema.nuisance.name!r}")
        inputs = method.encoder_inputs((x, method.layouts.x), (s, method.layouts.s))
        posterior = self._infer("encoder", *inputs)
        if mean or not method.noise_draws:
            return posterior[:, :latent].copy()
        noise = stream(seed, "codes").standard_normal((1, len(x), latent))
        return losses.sample(posterior, noise.astype(posterior.dtype)).array

    def reconstructions(self, z: np.ndarray, s: np.ndarray | None) -> np.ndarray:
        method = self.method
        if "decoder" not in method.nets:
            raise AcvaeError(f"a model of --method {self.config.method} has no decoder")
        if method.decoder_takes_s and s is None:
            raise AcvaeError(f"this decoder also needs the nuisance, {self.schema.nuisance.name!r}")
        inputs = method.decoder_inputs((z, None), (s, method.layouts.s))
        return method.layouts.x.point_estimate(self._infer("decoder", *inputs))

    def predictor_outputs(self, z: np.ndarray) -> np.ndarray:
        """Logits for a categorical target; [mean | raw variance] for a continuous one."""
        if not self.method.supervised:
            raise AcvaeError(f"a model of --method {self.config.method} has no predictor")
        return self._infer("predictor", (z, None))

    def _infer(self, network: str, *inputs: Any) -> np.ndarray:
        """Run a network over (rows, layout) pairs, a slice at a time."""
        device, outputs = self.method.device, []
        with chainer.using_device(device):
            for start in range(0, len(inputs[0][0]), ROWS_AT_ONCE):
                features = []
                for rows, layout in inputs:
                    part = device.send(rows[start : start + ROWS_AT_ONCE])
                    features.append(layout.expand(part) if layout else part)
                outputs.append(to_host(self.method.nets[network].infer(*features)))
        return np.concatenate(outputs)


def load(path: str | Path, device: str | int = "cpu") -> Model:
    """The model in a run folder or a model.h5."""
    file = Path(path, "model.h5") if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise AcvaeError(f"{path} is neither a model nor a run that has finished an epoch")
    weights, details = storage.read_archive(file, "model")
    config = Config.from_json(details["config"]).replace(device=device)
    schema = Schema.from_json(details["schema"])
    method = methods.build(config.replace(device=resolve_device(config.device)), schema.layouts)
    try:
        chainer.serializers.NpzDeserializer(weights).load(method.networks)
    except (KeyError, ValueError) as error:
        raise AcvaeError(f"{file} is damaged: {error}") from error
    return Model(method, schema)
