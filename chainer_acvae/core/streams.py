"""Seeded random numbers, always drawn on the host so that every device sees the same ones."""

import contextlib
import hashlib
import random
import zlib
from collections.abc import Iterator
from types import ModuleType

import numpy as np

RELEASED_STREAMS = "1968b5cc134943d4"  # the fingerprint under NumPy 2.0 to 2.4


def stream(seed: int, purpose: str, epoch: int = 0) -> np.random.Generator:
    """A generator that depends on its arguments alone, so a snapshot needs no random state."""
    key = (zlib.crc32(purpose.encode()), epoch)
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))


@contextlib.contextmanager
def seeded_globally(rng: np.random.Generator, xp: ModuleType = np) -> Iterator[None]:
    """For users' own code: Chainer's initialisers and dropout draw from the global generators."""
    seed = int(rng.integers(2**32))
    numpys_state, pythons_state = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    if xp is not np:
        xp.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpys_state)
        random.setstate(pythons_state)


def fingerprint() -> str:
    """Of every kind of draw that training makes. NumPy does not promise to keep its streams."""
    rng = stream(0, "fingerprint")
    draws = rng.standard_normal(50_000).astype("<f4"), rng.permutation(1_000).astype("<i8")
    return hashlib.sha256(b"".join(draw.tobytes() for draw in draws)).hexdigest()[:16]
