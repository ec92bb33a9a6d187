"""A trained model: load it, encode, decode."""

from pathlib import Path
from typing import Any

import numpy as np

from chainer_acvae import losses, methods, storage
from chainer_acvae.compat import chainer
from chainer_acvae.config import Config
from chainer_acvae.datasets import Schema
from chainer_acvae.devices import resolve_device, to_host
from chainer_acvae.errors import AcvaeError
from chainer_acvae.methods import Method
from chainer_acvae.streams import stream

ROWS_AT_ONCE = 2048
PRETRAINED = Path(__file__).with_name("pretrained")  # MNIST, full, λ = 20, seed 0


class Model:
    """Networks with the configuration and the preprocessing that they were trained under."""

    def __init__(self, method: Method, schema: Schema) -> None:
        self.method, self.schema, self.config = method, schema, method.config

    def save(self, path: str | Path) -> None:
        details = {"config": self.config.to_json(), "schema": self.schema.to_json()}
        storage.write_archive(Path(path), "model", self.method.networks.weights(), details)

    # These four take arrays or DataFrames in the user's own units and labels. They import
    # `serving` late, because pandas and Arrow would delay the first step of training.

    def encode(self, x: Any, s: Any = None, *, mean: bool = False, seed: int = 0) -> np.ndarray:
        """A sampled code per row; with `mean`, the posterior mean, which leaks more.

        `s` is needed only if the encoder takes it and the DataFrame `x` lacks that column.
        """
        from chainer_acvae import serving

        return serving.all_codes(self, serving.arrays_of(self, x, s), mean, seed)

    def decode(self, z: Any, s: Any = None) -> Any:
        """What each code stands for under `s`: a DataFrame, or a row of pixels in 0..1."""
        from chainer_acvae import serving

        return serving.decoded(self, z, s)

    def transfer(self, x: Any, s: Any = None, *, to: Any, mean: bool = False, seed: int = 0) -> Any:
        """The rows as they would be under the nuisance value `to`, in the form of `x`."""
        from chainer_acvae import serving

        arrays = serving.arrays_of(self, x, s)
        swap = serving.Swap(self, to, len(arrays.x), "to")
        return swap.like(serving.all_codes(self, arrays, mean, seed), arrays)

    def predict(self, x: Any, s: Any = None, *, mean: bool = False, seed: int = 0) -> np.ndarray:
        """A supervised method's likeliest label, or expected value, for each row."""
        from chainer_acvae import serving

        serving.require_predictor(self)
        z = serving.all_codes(self, serving.arrays_of(self, x, s), mean, seed)
        return next(iter(serving.predictions(self, z).values()))

    # The methods below take and give rows in the stored form of `Layout`.

    def codes(
        self, x: np.ndarray, s: np.ndarray | None, *, mean: bool = False, seed: int = 0
    ) -> np.ndarray:
        return self.drawn_codes(x, s, None if mean else stream(seed, "codes"))

    def drawn_codes(
        self, x: np.ndarray, s: np.ndarray | None, noise_rng: np.random.Generator | None
    ) -> np.ndarray:
        """Posterior means if there is no generator."""
        method, latent = self.method, self.config.latent
        if method.encoder_takes_s and s is None:
            raise AcvaeError(f"this encoder also needs the nuisance, {self.schema.nuisance.name!r}")
        inputs = method.encoder_inputs((x, method.layouts.x), (s, method.layouts.s))
        posterior = self._infer("encoder", *inputs)
        if noise_rng is None or not method.noise_draws:
            return posterior[:, :latent].copy()
        noise = noise_rng.standard_normal((1, len(x), latent))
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
    """The model in a run folder or a model.h5; "pretrained" is the one that ships."""
    if str(path) == "pretrained" and not Path(path).exists():
        path = PRETRAINED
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
