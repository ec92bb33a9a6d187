"""Where the noise of a user's codes comes from."""

import hashlib

import numpy as np
from scipy.special import ndtri

from chainer_acvae.core import stream

KINDS = ("batch", "row")


def for_batch(first_row: np.ndarray, seed: int) -> np.random.Generator:
    """The seed alone would give every call the same noise, and rows sent singly would leak."""
    return stream(seed, f"codes {(first_row.astype(float).round(3) + 0.0).tolist()}")


class ForRows:
    """Stands in for a generator: each row's noise is a keyed hash of all that the encoder reads."""

    def __init__(self, x: np.ndarray, s: np.ndarray | None, seed: int) -> None:
        rows = x if s is None else np.hstack([x, s])
        self._rows, self._key = iter((rows + 0.0).astype("<f4")), f"{seed}:".encode()

    def standard_normal(self, shape: tuple[int, ...]) -> np.ndarray:
        *_, rows, latent = shape
        hashes = (hashlib.shake_128(self._key + next(self._rows).tobytes()) for _ in range(rows))
        words = np.frombuffer(b"".join(each.digest(4 * latent) for each in hashes), "<u4")
        return np.resize(ndtri((words + 0.5) / 2**32), shape)
