"""The noise that codes had when it followed a public seed. The stored codes were drawn with it."""

from unittest import mock

from chainer_acvae.core import stream
from chainer_acvae.inference.fitted import Fitted


def as_released(seed):
    """A context in which every call gets that noise, in place of its own."""
    released_codes = Fitted.released_codes

    def codes(model, x, s, noise):
        if noise is None:
            return released_codes(model, x, s, None)
        first_row = (x[0].astype(float).round(3) + 0.0).tolist()
        rng = stream(model.config.seed if seed is None else seed, f"codes {first_row}")
        if model.alignment:
            return released_codes(model, x, s, rng.standard_normal(noise.shape))
        return model.encoded(x, s, rng)[:, : model.config.latent].copy()

    return mock.patch.object(Fitted, "released_codes", codes)
