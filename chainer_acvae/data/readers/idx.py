"""IDX files, as MNIST and Fashion-MNIST are published."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from chainer_acvae.core import AcvaeError, refusing
from chainer_acvae.data.limits import check_size

TRAIN, TEST = ("train",), ("t10k", "test")  # words in the files' names


def read_pair(folder: Path, words: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The images and the labels of one set."""
    arrays = []
    for content, dimensions in (("images", 3), ("labels", 1)):
        path = find(folder, words, content)
        if path is None:
            raise AcvaeError(
                f"{folder} is not a folder with an IDX file such as "
                f"{words[0]}-{content}-idx{dimensions}-ubyte.gz"
            )
        arrays.append(read(path, dimensions))
    images, labels = arrays
    if len(images) != len(labels):
        raise AcvaeError(f"{folder} has {len(images):,} images for {len(labels):,} labels")
    return images, labels


def read(path: Path, dimensions: int) -> np.ndarray:
    causes = struct.error, EOFError, zlib.error, gzip.BadGzipFile
    with refusing(f"{path} is damaged, or is not an IDX file", *causes):
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic, *shape = struct.unpack(f">{1 + dimensions}I", file.read(4 + 4 * dimensions))
            if magic != 0x800 + dimensions:
                raise AcvaeError(f"{path} is not an IDX file of bytes in {dimensions} dimensions")
            check_size(path, shape[0], math.prod(shape[1:]))
            content = file.read(math.prod(shape) + 1)
    if not content or len(content) != math.prod(shape):
        raise AcvaeError(f"{path} is empty or damaged: its size does not fit its shape, {shape}")
    return np.frombuffer(content, np.uint8).reshape(shape)


def find(folder: Path, words: tuple[str, ...], content: str) -> Path | None:
    found = [
        path
        for word in words
        for ending in ("", ".gz")
        for path in sorted(folder.glob(f"*{word}-{content}[-.]idx?-ubyte{ending}"))
        if not path.name.startswith(".")
    ]
    if len({path.name.removesuffix(".gz") for path in found}) > 1:
        raise AcvaeError(f"{folder} holds more than one set: {', '.join(p.name for p in found)}")
    return found[0] if found else None
