"""Seeded random numbers, always drawn on the host so that every device sees the same ones."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, epoch: int = 0) -> np.random.Generator:
    """A generator that depends on its arguments alone, so a snapshot needs no random state."""
    key = (zlib.crc32(purpose.encode()), epoch)
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))
