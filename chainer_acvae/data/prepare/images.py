"""A folder of IDX files, as a Dataset. The label is the nuisance."""

from pathlib import Path

import numpy as np

from chainer_acvae.core import AcvaeError, Config, flag
from chainer_acvae.data.prepare.splits import choose_rows, rows_note
from chainer_acvae.data.readers.idx import TEST, TRAIN, find, read_pair
from chainer_acvae.data.schema import Column, Dataset, Schema, Split


def load(folder: Path, config: Config) -> Dataset:
    for name in ("target", "ignore", "kinds", "split_by"):
        if getattr(config, name):
            raise AcvaeError(
                f"{flag(name)} needs a table or arrays; {config.data} holds only "
                "images and their label, which is the nuisance"
            )
    if others := [name for name in config.nuisances if name != "label"]:
        raise AcvaeError(f"the nuisance of {config.data} is 'label', not {others[0]!r}")
    images, labels = read_pair(folder, TRAIN)
    classes, first_rows = np.unique(labels, return_index=True)
    if len(classes) < 2:
        raise AcvaeError(f"{folder}: the labels have one value; a nuisance needs two or more")

    def split(images: np.ndarray, labels: np.ndarray) -> Split:
        x = np.divide(images.reshape(len(images), -1), 255, dtype=config.dtype)
        return Split(x, np.searchsorted(classes, labels).astype(config.dtype)[:, None])

    has_test_set = bool(config.test_data or find(folder, TEST, "images"))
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
    schema = Schema(label, image_shape=(height, width))
    return Dataset(schema, split(images, labels), test, notes, trains=train)
