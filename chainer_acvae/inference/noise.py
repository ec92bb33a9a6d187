"""The noise of codes that are handed out. Whoever can repeat it can subtract it.

NumPy's generators can be predicted from their output, so each row's noise is SHAKE-256 of a secret
key. Without a seed, the operating system gives a new key for every call.
"""

import hashlib
import secrets
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from chainer_acvae.core import AcvaeError, flag

KINDS = ("batch", "row")


class Sampling(NamedTuple):
    """What the user asked of the noise."""

    mean: bool = False
    seed: int | None = None
    kind: str = "batch"

    def checked(self) -> "Sampling":
        if self.kind not in KINDS:
            raise AcvaeError(f"noise must be 'batch' or 'row', not {self.kind!r}")
        is_whole = isinstance(self.seed, int | np.integer) and not isinstance(self.seed, bool)
        if self.seed is not None and not (is_whole and self.seed >= 0):
            raise AcvaeError(f"seed must be a whole number, 0 or more, not {self.seed!r}")
        if self.kind == "row" and self.seed is None and not self.mean:
            raise AcvaeError(
                f"{flag('noise', 'row')} repeats a row's code from call to call, so it needs a "
                f"{flag('seed')}: a large random number, which you keep secret"
            )
        return self


class Noise:
    """The random numbers of some rows. `names` tell the rows apart."""

    def __init__(self, key: bytes, names: Iterable[bytes]) -> None:
        self._keys = [key + name for name in names]

    def uniform(self, width: int, purpose: bytes) -> np.ndarray:
        """In float64, and strictly between 0 and 1."""
        hashes = (hashlib.shake_256(key + purpose).digest(8 * width) for key in self._keys)
        words = np.frombuffer(b"".join(hashes), "<u8").reshape(-1, width)
        return ((words >> 12) + 0.5) / 2**52

    def normal(self, width: int) -> np.ndarray:
        return ndtri(self.uniform(width, b"codes"))


def fresh_key() -> bytes:
    return secrets.token_bytes(32)


def seeded_key(seed: int, weights_sha256: str, inputs: Iterable[np.ndarray]) -> bytes:
    """Two releases must share no noise, unless they are the same release."""
    digest = hashlib.sha256(f"{seed}:{weights_sha256}:".encode())
    for rows in inputs:
        digest.update(_as_bytes(rows))
    return digest.digest()


def by_number(key: bytes, first: int, rows: int) -> Noise:
    return Noise(key, (number.to_bytes(8) for number in range(first, first + rows)))


def by_content(key: bytes, rows: np.ndarray) -> Noise:
    return Noise(key, map(_as_bytes, rows))


def _as_bytes(values: np.ndarray) -> bytes:
    return (values + 0.0).astype("<f8").tobytes()  # adding makes -0 and 0 one value
