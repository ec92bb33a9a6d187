"""Arrays of signals. They are read as a table of Gaussian columns, and scaled by channel."""

from dataclasses import replace

import numpy as np

from chainer_acvae.core import AcvaeError, Config, counted, flag, warning
from chainer_acvae.data.prepare import convert, tables
from chainer_acvae.data.prepare.survey import surveys_for
from chainer_acvae.data.readers.arrays import Arrays
from chainer_acvae.data.schema import Column, Dataset
from chainer_acvae.nn import GAUSSIAN


def load(data: Arrays, test: Arrays | None, config: Config, hold_out: bool) -> Dataset:
    shape = data.x.shape[1:] if data.x.ndim > 2 else (1, data.width)
    if len(shape) > 3:
        raise AcvaeError(
            f"{data.name}: x has the shape {data.x.shape}, and a row may have two axes at most "
            "beside its channels"
        )
    if test:
        test.require_shape(shape)
    names = ",".join(f"x{digit}*" for digit in range(min(10, data.width)))
    config = config.replace(kinds=(f"{names}={GAUSSIAN.name}", *config.kinds))
    columns = surveys_for(table := data.table(), config)
    if any(column.role == "feature" and column.kind != GAUSSIAN.name for column in columns):
        raise AcvaeError(f"signals are Gaussian, so {flag('kinds')} cannot give x another kind")
    dataset, *parts = tables.prepare(table, test.table() if test else None, config, hold_out)

    schema = replace(dataset.schema, signal_shape=shape)
    channels, *lengths = schema.layouts.x.channels_first
    features = list(schema.features)
    for places in schema.layouts.x.channels():
        scaled = _scaled_together([features[place] for place in places])
        for place, column in zip(places, scaled, strict=True):
            features[place] = column
    schema = replace(schema, features=tuple(features))

    train, held_out = dataset.train, dataset.test
    new: dict[str, dict[str, int]] = {name: {} for name in config.nuisances}
    x = [convert.splits(schema, [rows], config.dtype, new=new)[0].x for rows in parts]
    for rows in parts:
        rows.parsed.forget()
    size = " x ".join(map(str, lengths))
    notes = [f"Signals of {counted(channels, 'channel')} by {size} steps, scaled by channel."]
    if len(lengths) == 1 and channels > lengths[0]:
        cure = f"use x.transpose(0, 2, 1), which is {(len(data.x), *shape[::-1])}"
        notes.append(
            warning(f"x has more channels than steps. If it is (rows, time, channels), {cure}.")
        )
    return replace(
        dataset,
        schema=schema,
        train=replace(train, x=x[0]),
        test=replace(held_out, x=x[1]),
        notes=(*dataset.notes, *notes),
    )


def _scaled_together(columns: list[Column]) -> list[Column]:
    """By the mean and deviation of all their training values. A gap still gets its own mean."""
    means = np.array([column.mean for column in columns])
    within = np.mean([0 if column.constant else column.scale**2 for column in columns])
    mean = float(means.mean())
    scale = float(np.sqrt(within + means.var())) if within or np.ptp(means) else 1.0
    return [replace(c, mean=mean, scale=scale, fill=(c.mean - mean) / scale) for c in columns]
