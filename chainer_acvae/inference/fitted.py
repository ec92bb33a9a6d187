"""Trained networks, on rows in the stored form of `Layout`."""

from collections.abc import Callable

import numpy as np

from chainer_acvae.core import SHIPPED_DATA, AcvaeError, Array, flag, stream, to_host
from chainer_acvae.data import Schema
from chainer_acvae.inference.alignment import Alignment, with_one
from chainer_acvae.inference.posteriors import Posteriors
from chainer_acvae.methods import Method
from chainer_acvae.nn import Variable

ROWS_AT_ONCE = 2048
SHAPED_ROWS_AT_ONCE = 256  # a convolution holds many times its input


class Fitted:
    def __init__(self, method: Method, schema: Schema, alignment: Alignment | None = None) -> None:
        self.method, self.schema, self.config = method, schema, method.config
        self.alignment = alignment

    @property
    def is_the_papers(self) -> bool:
        """A model of the papers' data, with nothing of ours added."""
        return self.config.data in SHIPPED_DATA and not self.alignment

    @property
    def maps_by_group(self) -> bool:
        return bool(self.alignment and self.alignment.steps)

    @property
    def encoding_takes_s(self) -> bool:
        return self.method.encoder_takes_s or self.maps_by_group

    @property
    def decoding_takes_s(self) -> bool:
        return self.method.decoder_takes_s or self.maps_by_group

    @property
    def has_noise(self) -> bool:
        return bool(self.method.noise_draws or self.alignment)

    @property
    def why_encoding_takes_s(self) -> str:
        return (
            "this aligned model" if self.maps_by_group else f"this encoder ({flag('cond', 'full')})"
        )

    def weights(self) -> dict[str, np.ndarray]:
        return self.method.networks.weights() | (self.alignment.arrays() if self.alignment else {})

    def codes(
        self, x: np.ndarray, s: np.ndarray | None, *, mean: bool = False, seed: int = 0
    ) -> np.ndarray:
        """For measurements and the papers' pictures. Anyone can repeat this noise."""
        rng, latent = stream(seed, "codes"), self.config.latent
        if mean:
            return self.released_codes(x, s, None)
        if self.alignment:
            return self.released_codes(x, s, rng.standard_normal((len(x), latent)))
        return self.encoded(x, s, rng)[:, :latent].copy()

    def released_codes(
        self, x: np.ndarray, s: np.ndarray | None, noise: np.ndarray | None
    ) -> np.ndarray:
        """Posterior means if there is no noise.

        The noise is added in float64 and the code is rounded once, to float32's digits. Otherwise
        only some values could follow from each mean, and the last bits would say from which.
        """
        alignment = self.alignment or Alignment()
        z, deviation = alignment.moments(self.encoded(x, s), self.config.latent)
        if noise is None:
            return alignment.forward(z, self._features(s))[0].astype(x.dtype)
        codes = alignment.forward(z + deviation * noise, self._features(s))[0]
        return codes.astype("float32").astype(x.dtype)

    def posteriors(self, x: np.ndarray, s: np.ndarray) -> Posteriors:
        """Only for a model that `has_noise`."""
        alignment, given = self.alignment or Alignment(), with_one(self.method.layouts.s.expand(s))
        moments = alignment.moments(self.encoded(x, s), self.config.latent)
        return Posteriors(*moments, given, alignment.steps)

    def encoded(
        self, x: np.ndarray, s: np.ndarray | None, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """The encoder's own sample or, with no generator, its whole output."""
        method, latent = self.method, self.config.latent

        def encode(x: Array, s: Array) -> Variable:
            shape = (min(method.noise_draws, 1), 1, len(x), latent)
            noise = method.device.send(rng.standard_normal(shape).astype(x.dtype)) if rng else []
            return method.encode(method.layouts.x.expand(x), s, noise)[1]

        return self._infer(encode, x, s)

    def reconstructions(self, z: np.ndarray, s: np.ndarray | None) -> np.ndarray:
        self.require("decoder")
        if self.decoding_takes_s and s is None:
            raise AcvaeError(f"this decoder also needs the nuisance, {self.schema.nuisance.name!r}")
        if self.alignment:
            z = self.alignment.inverse(z, self._features(s)).astype(z.dtype)
        return self.method.layouts.x.point_estimate(self._infer(self.method.decode, z, s))

    def predictor_outputs(self, z: np.ndarray) -> np.ndarray:
        """Logits for a categorical target; [mean | raw variance] for a continuous one."""
        return self._infer(lambda z, s: self.method.nets["predictor"](z), z, None)

    def require(self, network: str) -> None:
        if network not in self.method.nets:
            problem = f"a model of {flag('method', self.config.method)} has no {network}"
            if network == "predictor":
                problem += (
                    f": train with {flag('method', 'vib')}, vfae or xie, and a {flag('target')}"
                )
            raise AcvaeError(problem)

    def _features(self, s: np.ndarray | None) -> np.ndarray | None:
        return None if s is None else self.method.layouts.s.expand(s)

    def _infer(
        self, forward: Callable[[Array, Array], Variable], rows: np.ndarray, s: np.ndarray | None
    ) -> np.ndarray:
        """Runs `forward(rows, s)` on the device, a slice at a time."""
        method, outputs = self.method, []
        size = ROWS_AT_ONCE if self.config.network == "mlp" else SHAPED_ROWS_AT_ONCE
        with method.inferring():
            for start in range(0, len(rows), size):
                part, send = slice(start, start + size), method.device.send
                nuisance = None if s is None else method.layouts.s.expand(send(s[part]))
                outputs.append(to_host(forward(send(rows[part]), nuisance).array))
        return np.concatenate(outputs)
