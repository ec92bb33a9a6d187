"""A user's own tables or arrays, as a Dataset."""

import dataclasses
import fnmatch
from collections.abc import Iterator

import numpy as np

from chainer_acvae.core import AcvaeError, Config, flag, items, listed, warning
from chainer_acvae.data import former
from chainer_acvae.data.prepare import pixels, signals, tables
from chainer_acvae.data.prepare.survey import PIXEL
from chainer_acvae.data.readers.array_files import stem
from chainer_acvae.data.readers.arrays import Arrays, table_of
from chainer_acvae.data.readers.names import assignments
from chainer_acvae.data.readers.table import Rows, Table
from chainer_acvae.data.schema import Dataset, Split
from chainer_acvae.nn.layout import MOST_COLOURS


def load(
    data: Table | Arrays, test: Table | Arrays | None, config: Config, hold_out: bool = True
) -> Dataset:
    """Without `hold_out` every row trains, and the test split is empty."""
    if config.array and (isinstance(data, Table) or data.x_name != config.array):
        raise AcvaeError(f"{data.name} has no array {config.array!r} for {flag('array')}")
    if isinstance(data, Table):
        if isinstance(test, Arrays):
            raise AcvaeError(f"{data.name} is a table, so {flag('test_data')} must be one too")
        return tables.load(data, test, config, hold_out)
    if isinstance(test, Table):
        raise AcvaeError(f"{data.name} holds arrays, so {flag('test_data')} must hold arrays too")
    if config.ignore:
        raise AcvaeError(f"{flag('ignore')} is for tables; of arrays, all of x is used")
    shape = _image_shape(data, config)
    nuisance = config.nuisance or _called("s", data) or "s"
    if list(data.vectors) == ["label"] or (
        shape and len(data.vectors) == 1 and "s" not in data.flaws
    ):
        nuisance = config.nuisance or next(iter(data.vectors))  # as MNIST's is its label
    target = config.target
    if not target and _called("y", data) not in (nuisance, *config.nuisances):
        target = _called("y", data)
    config = config.replace(nuisance=nuisance, target=target)
    used = *config.nuisances, target, config.split_by
    flaw = data.flaws.get("y") if not target and nuisance != "y" else None
    data = _with_only(data, *used)
    of_test = used[:-1] if config.validation else used
    test = test and _with_only(test, *of_test)
    notes = list(data.notes)
    if test and test.notes:
        notes.append(f"The test set is {test.x_name}.")
    if flaw:
        notes.append(f"There is no target. {flaw}.")
    if shape:
        dataset = _images(data, test, shape, config, hold_out)
    else:
        dataset = _numbers(data, test, config, hold_out)
    return dataclasses.replace(dataset, notes=(*notes, *dataset.notes))


def _called(letter: str, data: Arrays) -> str | None:
    """The vector s or y, or its like beside an x_train."""
    if data.x_name in ("x", "X"):
        return letter if letter in data.vectors else None
    return next((name for name in data.vectors if stem(name) == letter), None)


def _kinds_of_x(data: Arrays, config: Config) -> set[str]:
    pairs = [pair for given in config.kinds for pair in assignments(given, data.vectors)]
    return {
        kind.lower()
        for patterns, kind in pairs
        if not all(fnmatch.filter(data.vectors, pattern) for pattern in items([patterns]))
    }


def _image_shape(data: Arrays, config: Config) -> tuple[int, ...]:
    """Nothing, unless x holds images."""
    kinds = _kinds_of_x(data, config)
    shape = data.x.shape[1:]
    is_flattened = config.network == "mlp"
    if kinds - {PIXEL} or not isinstance(data.x, np.ndarray) or len(shape) > 3:
        return ()
    if former.RULES.get():
        return shape if data.holds_images() and (len(shape) == 2 or not is_flattened) else ()
    if len(shape) == 3 and min(shape[0], shape[2]) > MOST_COLOURS and is_flattened:
        return ()
    if len(shape) == 1:
        shape = pixels.square(data.width)
    return shape if shape and (kinds or data.holds_images() or data.holds_levels()) else ()


def _numbers(data: Arrays, test: Arrays | None, config: Config, hold_out: bool) -> Dataset:
    if config.network == "conv" or (config.network == "own" and data.x.ndim > 2):
        dataset = signals.load(data, test, config, hold_out)
    elif test and test.width != data.width:
        raise AcvaeError(f"x has {test.width} columns in {test.name}, {data.width} in {data.name}")
    else:
        dataset = tables.load(data.table(), test.table() if test else None, config, hold_out)
    if data.x.ndim not in (3, 4):
        return dataset
    schema, notes = dataclasses.replace(dataset.schema, image_shape=None), dataset.notes
    if schema.features[0].continuous and not _kinds_of_x(data, config):
        notes += tuple(_of_shape(data, config))
    return dataclasses.replace(dataset, schema=schema, notes=notes)


def _of_shape(data: Arrays, config: Config) -> Iterator[str]:
    """For an x with several axes that was not read as images."""
    if data.holds_bytes():
        yield warning(
            "x is read as Gaussian, and decodes to any number. If its whole numbers in 0..255 are "
            f"pixels, give {flag('kinds', {'x*': PIXEL})}."
        )
    elif config.network == "mlp":
        conv = flag("network", "conv")
        yield f"Each row of x, of shape {data.x.shape[1:]}, is flattened; {conv} keeps its shape."


def _with_only(arrays: Arrays, *names: str | None) -> Arrays:
    for name in filter(None, names):
        if name in arrays.flaws:
            raise AcvaeError(arrays.flaws[name])
        if name not in arrays.vectors:
            problem = f"{arrays.name} has no array {name!r} with a value for each row of x"
            if not arrays.vectors:
                raise AcvaeError(f"{problem}; it has x alone")
            problem += f"; it has {listed(list(arrays.vectors))}"
            if name == "s":
                problem += f". Name the one to hide, as in {flag('nuisance', min(arrays.vectors))}"
            raise AcvaeError(problem)
    vectors = {name: vector for name, vector in arrays.vectors.items() if name in names}
    return dataclasses.replace(arrays, vectors=vectors)


def _images(
    data: Arrays, test: Arrays | None, shape: tuple[int, ...], config: Config, hold_out: bool
) -> Dataset:
    """The nuisance and the target are read as a table; the pixels go past it."""

    def labels(arrays: Arrays) -> Table:
        return table_of(arrays.name, list(arrays.vectors.items()))

    def with_pixels(split: Split, arrays: Arrays, rows: Rows) -> Split:
        return dataclasses.replace(split, x=arrays.pixels(shape, config.dtype)[rows.chosen])

    of_labels = [given for given in config.kinds if not given.lower().endswith(PIXEL)]
    config = config.replace(kinds=of_labels)
    test_labels = labels(test) if test else None
    labelled, train, held_out = tables.prepare(labels(data), test_labels, config, hold_out)
    schema = dataclasses.replace(labelled.schema, image_shape=shape)
    channels, height, width = schema.layouts.x.channels_first
    colours = f" in {channels} channels" if channels > 1 else ""
    return dataclasses.replace(
        labelled,
        schema=schema,
        train=with_pixels(labelled.train, data, train),
        test=with_pixels(labelled.test, test if test and not config.validation else data, held_out),
        notes=(
            *labelled.notes,
            f"Images of {height} x {width} Bernoulli pixels{colours}. "
            f"If they are not, give {flag('kinds', {'x*': 'gaussian'})}.",
        ),
    )
