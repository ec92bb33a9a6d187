"""A user's own tables or arrays, as a Dataset."""

import dataclasses
import fnmatch
from collections.abc import Iterator

import numpy as np

from chainer_acvae.core import AcvaeError, Config, flag, items, warning
from chainer_acvae.data.prepare import signals, tables
from chainer_acvae.data.readers.arrays import Arrays, table_of
from chainer_acvae.data.readers.table import Rows, Table
from chainer_acvae.data.schema import Dataset, Split


def load(
    data: Table | Arrays, test: Table | Arrays | None, config: Config, hold_out: bool = True
) -> Dataset:
    """Without `hold_out` every row trains, and the test split is empty."""
    if isinstance(data, Table):
        if isinstance(test, Arrays):
            raise AcvaeError(f"{data.name} is a table, so {flag('test_data')} must be one too")
        return tables.load(data, test, config, hold_out)
    if isinstance(test, Table):
        raise AcvaeError(f"{data.name} holds arrays, so {flag('test_data')} must hold arrays too")
    if config.ignore:
        raise AcvaeError(f"{flag('ignore')} is for tables; of arrays, all of x is used")
    nuisance = config.nuisance or ("label" if list(data.vectors) == ["label"] else "s")
    target = config.target or (
        "y" if "y" in data.vectors.keys() - {nuisance, *config.nuisances} else None
    )
    config = config.replace(nuisance=nuisance, target=target)
    used = *config.nuisances, target, config.split_by
    flaw = data.flaws.get("y") if not target and nuisance != "y" else None
    data = _with_only(data, *used)
    of_test = used[:-1] if config.validation else used
    dataset = _arrays(data, test and _with_only(test, *of_test), config, hold_out)
    notes = [f"There is no target. {flaw}."] if flaw else []
    return dataclasses.replace(dataset, notes=(*notes, *dataset.notes))


def _arrays(data: Arrays, test: Arrays | None, config: Config, hold_out: bool) -> Dataset:
    patterns = items(given.rpartition("=")[0] for given in config.kinds)
    kinds_of_x = [pattern for pattern in patterns if not fnmatch.filter(data.vectors, pattern)]
    images = data.holds_images() and not kinds_of_x
    # Runs of perceptrons have always flattened all but grey images, and must reopen their data.
    if images and (data.x.ndim == 3 or config.network != "mlp"):
        return _images(data, test, config, hold_out)
    if config.network == "conv" or (config.network == "own" and data.x.ndim > 2):
        dataset = signals.load(data, test, config, hold_out)
    elif test and test.width != data.width:
        raise AcvaeError(f"x has {test.width} columns in {test.name}, {data.width} in {data.name}")
    else:
        dataset = tables.load(data.table(), test.table() if test else None, config, hold_out)
    if data.x.ndim not in (3, 4) or kinds_of_x:
        return dataset
    return dataclasses.replace(dataset, notes=(*dataset.notes, *_of_shape(data, config)))


def _of_shape(data: Arrays, config: Config) -> Iterator[str]:
    """For an x with several axes that was not read as images."""
    conv, flat = flag("network", "conv"), config.network == "mlp"
    if data.holds_images():
        yield warning(
            "x looks like colour images, but its values are read as separate Gaussian columns, "
            f"which decode to any number. Give {conv} to read them as images."
        )
    elif data.holds_bytes():
        yield warning(
            f"x is {np.asarray(data.x).dtype}, so it is read as Gaussian, and decodes to any "
            "number. If its whole numbers in 0..255 are pixels, convert it with x.astype('uint8')"
            + f", and give {conv}" * (flat and data.x.ndim == 4)
            + "."
        )
    elif flat:
        yield f"Each row of x, of shape {data.x.shape[1:]}, is flattened; {conv} keeps its shape."


def _with_only(arrays: Arrays, *names: str | None) -> Arrays:
    for name in filter(None, names):
        if name in arrays.flaws:
            raise AcvaeError(arrays.flaws[name])
        if name not in arrays.vectors:
            raise AcvaeError(
                f"{arrays.name} has no array {name!r} with a value for each row of x; "
                f"it has {', '.join(arrays.vectors) or 'x alone'}"
            )
    vectors = {name: vector for name, vector in arrays.vectors.items() if name in names}
    return dataclasses.replace(arrays, vectors=vectors)


def _images(data: Arrays, test: Arrays | None, config: Config, hold_out: bool) -> Dataset:
    """The nuisance and the target are read as a table; the pixels go past it."""

    def labels(arrays: Arrays) -> Table:
        return table_of(arrays.name, list(arrays.vectors.items()))

    def with_pixels(split: Split, arrays: Arrays, rows: Rows) -> Split:
        return dataclasses.replace(split, x=arrays.pixels(shape, config.dtype)[rows.chosen])

    shape = data.x.shape[1:]
    test_labels = labels(test) if test else None
    labelled, train, held_out = tables.prepare(labels(data), test_labels, config, hold_out)
    schema = dataclasses.replace(labelled.schema, image_shape=shape)
    channels, height, width = schema.layouts.x.channels_first
    colours = f" in {channels} channels" * (channels > 1)
    return dataclasses.replace(
        labelled,
        schema=schema,
        train=with_pixels(labelled.train, data, train),
        test=with_pixels(labelled.test, test if test and not config.validation else data, held_out),
        notes=(
            *labelled.notes,
            f"Images of {height} x {width} Bernoulli pixels{colours}. "
            f"If they are signals, give {flag('kinds', {'x*': 'gaussian'})}.",
        ),
    )
