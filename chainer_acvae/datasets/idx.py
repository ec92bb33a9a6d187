"""A folder of IDX files, as MNIST and Fashion-MNIST are published. The label is the nuisance."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from chainer_acvae.config import Config, flag
from chainer_acvae.datasets.dataset import Dataset, Split
from chainer_acvae.datasets.limits import check_size
from chainer_acvae.datasets.schema import Column, Schema
from chainer_acvae.datasets.splits import choose_rows, rows_note
from chainer_acvae.errors import AcvaeError

TRAIN, TEST = ("train",), ("t10k", "test")  # words in the files' names


def load(folder: Path, config: Config) -> Dataset:
    for name in ("target", "ignore", "kinds"):
        if getattr(config, name):
            raise AcvaeError(
                f"{flag(name)} needs a table or arrays; {config.data} holds only "
                "images and their label, which is the nuisance"
            )
    if config.nuisance not in (None, "label"):
        raise AcvaeError(f"the nuisance of {config.data} is 'label', not {config.nuisance!r}")
    images, labels = read_pair(folder, TRAIN)
    classes, first_rows = np.unique(labels, return_index=True)
    if len(classes) < 2:
        raise AcvaeError(f"{folder}: the labels have one value; a nuisance needs two or more")

    def split(images: np.ndarray, labels: np.ndarray) -> Split:
        x = np.divide(images.reshape(len(images), -1), 255, dtype=config.dtype)
        return Split(x, np.searchsorted(classes, labels).astype(config.dtype)[:, None])

    has_test_set = bool(config.test_data or _find(folder, TEST, "images"))
    train, held_out = choose_rows(len(images), config, has_test_set, first_rows)
    if held_out.any():
        test = split(images[held_out], labels[held_out])
        images, labels = images[train], labels[train]
    else:
        test_folder = Path(config.test_data or folder)
        test_images, test_labels = read_pair(test_folder, TEST)
        if test_images.shape[1:] != images.shape[1:]:
            raise AcvaeError(
                f"{test_folder}: the test images are {test_images.shape[1:]}, "
                f"and the training images {images.shape[1:]}"
            )
        if len(unseen := np.setdiff1d(test_labels, classes)):
            raise AcvaeError(f"{test_folder}: training did not see the test label {unseen[0]}")
        test = split(test_images, test_labels)
    height, width = images.shape[1:]
    notes = (
        rows_note(len(images), len(test), config, has_test_set),
        f"Images of {height} x {width} Bernoulli pixels. Nuisance: label, {len(classes)} classes.",
    )
    label = Column("label", "categorical", tuple(map(str, classes)))
    return Dataset(Schema(label, image_shape=(height, width)), split(images, labels), test, notes)


def read_pair(folder: Path, words: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The images and the labels of one set."""
    arrays = []
    for content, dimensions in (("images", 3), ("labels", 1)):
        path = _find(folder, words, content)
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
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic, *shape = struct.unpack(f">{1 + dimensions}I", file.read(4 + 4 * dimensions))
            if magic != 0x800 + dimensions:
                raise AcvaeError(f"{path} is not an IDX file of bytes in {dimensions} dimensions")
            check_size(path, shape[0], math.prod(shape[1:]))
            content = file.read(math.prod(shape) + 1)
    except (struct.error, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise AcvaeError(f"{path} is damaged, or is not an IDX file: {error}") from error
    if not content or len(content) != math.prod(shape):
        raise AcvaeError(f"{path} is empty or damaged: its size does not fit its shape, {shape}")
    return np.frombuffer(content, np.uint8).reshape(shape)


def _find(folder: Path, words: tuple[str, ...], content: str) -> Path | None:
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
