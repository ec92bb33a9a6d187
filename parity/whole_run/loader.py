"""Check two epochs of a port's MNIST batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from parity.checking.answers import read_answer
from parity.errors import ParityError
from parity.reference.operations import Array
from parity.whole_run import mnist
from parity.whole_run.judgement import Judgement

BATCH_SIZE, ROWS = 100, 60_000
MOST_ROWS = 2 * ROWS  # of an epoch: a loader that repeats for ever is cut off here
STANDARD_ERRORS = 6
PIXEL_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Epoch:
    x: Array
    labels: Array
    sizes: list[int]


def epoch(x: Array, s: Array, sizes: list[int]) -> Epoch:
    if not x.size or x.size % mnist.SIDE**2:
        raise ParityError(f"x has shape {x.shape}, which is not images of 784 pixels")
    x = x.reshape(-1, mnist.SIDE**2)
    if s.size not in (len(x), len(x) * mnist.CLASSES):
        raise ParityError(f"s has shape {s.shape}: not labels or one-hot rows for {len(x)} images")
    if not np.isfinite(x).all():
        raise ParityError("x holds NaN or infinity")
    return Epoch(x, s.ravel() if s.size == len(x) else s.reshape(len(x), -1).argmax(axis=1), sizes)


def from_batches(batches: Iterable[Any]) -> Epoch:
    images, labels, rows = [], [], 0
    for batch in islice(batches, MOST_ROWS):
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise ParityError("each batch must be a pair: the images and their labels")
        given = read_answer(dict(zip("xs", batch, strict=True)))
        images.append(given["x"].flatten())  # copies, as a loader may reuse its buffers
        labels.append(given["s"].flatten())
        rows += given["x"].size // mnist.SIDE**2
        if rows >= MOST_ROWS:
            raise ParityError(f"an epoch has not ended after {rows:,} rows")
    if not images:
        raise ParityError("an epoch has no batches; pass a generator's two epochs separately")
    sizes = [x.size // mnist.SIDE**2 for x in images]
    return epoch(np.concatenate(images), np.concatenate(labels), sizes)


def from_file(path: Path) -> Iterator[Epoch]:
    tensors = read_answer(path)
    for name in "epoch1", "epoch2":
        if absent := [key for key in (f"{name}/x", f"{name}/s") if key not in tensors]:
            raise ParityError(f"{path} has no array {absent[0]}")
        x = tensors[f"{name}/x"]
        batched = x.ndim > 2 and x.shape[1:] not in ((28, 28), (1, 28, 28), (28, 28, 1))
        yield epoch(x, tensors[f"{name}/s"], [x.shape[1]] * len(x) * batched)


def scaling(x: Array) -> tuple[Array | None, list[str]]:
    """The bytes that x was made from, if it is a linear map of bytes, and what is wrong with it."""
    low, high = float(x.min()), float(x.max())
    if np.isin(x[:BATCH_SIZE], (low, high)).all():
        return None, ["The pixels are binarised. Keep the grey levels: pixel / 255."]
    pixels, error = np.empty(x.shape, np.uint8), 0.0
    for start in range(0, len(x), 1000):
        levels = (x[start : start + 1000].astype(float) - low) * (255 / (high - low))
        pixels[start : start + 1000] = rounded = np.rint(levels)
        error = max(error, float(np.abs(levels - rounded).max()))
    if error > 0.25:
        return None, ["The pixels are not on 256 even levels. Add no noise and do not resample."]
    if abs(low) > PIXEL_TOLERANCE:
        return pixels, [f"The pixels run from {low:.4g} to {high:.4g}. Use pixel / 255 alone."]
    if abs(high - 1) > PIXEL_TOLERANCE:
        done = "not scaled" if high == 255 else f"divided by {255 / high:.6g}"
        return pixels, [f"The pixels are {done}. Divide them by 255."]
    if error > 255 * PIXEL_TOLERANCE:
        return pixels, ["The pixels are rounded to less than single precision."]
    return pixels, []


def places(pixels: Array, index: dict[bytes, int]) -> Array:
    """Each image's row in the training set, or -1."""
    return np.array([index.get(image.tobytes(), -1) for image in pixels])


def strangers(unknown: Array, index: dict[bytes, int]) -> str:
    sample, count = unknown[:BATCH_SIZE], f"{len(unknown):,} images"
    transposed = sample.reshape(-1, mnist.SIDE, mnist.SIDE).transpose(0, 2, 1)
    if (places(transposed, index) >= 0).all():
        return f"{count} are transposed. Pixels go row by row."
    if {image.tobytes() for image in sample} <= {i.tobytes() for i in mnist.read("t10k")[0]}:
        return f"{count} are from the test set."
    return f"{count} are not MNIST's training images."


def coverage(rows: Array, labels: Array, right: Array) -> Iterator[str]:
    if wrong := int((labels != right[rows]).sum()):
        from_one = (labels - 1 == right[rows]).all()
        yield (
            "The labels count from 1, not 0."
            if from_one
            else f"{wrong:,} labels are not their images'."
        )
    counts = np.bincount(rows, minlength=ROWS)
    if (counts != 1).any():
        yield (
            f"An epoch leaves out {(counts == 0).sum():,} of the 60,000 rows and repeats "
            f"{(counts > 1).sum():,}. Take every row once."
        )


def resemblance(first: Array, second: Array) -> str | None:
    """How one order of the rows takes after another, beyond chance."""
    if np.array_equal(first, second):
        return "is the same as"
    position = np.full(ROWS, -1)
    position[first] = np.arange(len(first))
    earlier = position[second][position[second] >= 0]
    if len(np.unique(earlier)) < BATCH_SIZE:
        return None
    together = (np.diff(earlier // BATCH_SIZE) == 0).sum()
    by_chance = len(earlier) * BATCH_SIZE / len(first)
    if together > by_chance + STANDARD_ERRORS * np.sqrt(by_chance):
        return "keeps together rows that are neighbours in"
    correlation = np.corrcoef(earlier, np.arange(len(earlier)))[0, 1]
    if abs(correlation) > STANDARD_ERRORS / np.sqrt(len(earlier)):
        return f"has a correlation of {correlation:.2f} with"
    return None


def faults(epochs: list[Epoch]) -> Iterator[str]:
    images, labels = mnist.read("train")
    index = {image.tobytes(): row for row, image in enumerate(images)}
    orders = []
    for given in epochs:
        if set(given.sizes[:-1] or given.sizes) - {BATCH_SIZE}:
            size = next(size for size in given.sizes if size != BATCH_SIZE)
            yield f"A batch has {size} rows. The papers' have {BATCH_SIZE}."
        pixels, complaints = scaling(given.x)
        yield from complaints
        if pixels is not None:
            rows = places(pixels, index)
            if (known := rows >= 0).any():
                yield from coverage(rows[known], given.labels[known], labels)
                orders.append(rows[known])
            if not known.all():
                yield strangers(pixels[~known], index)
    cure = "Draw a new permutation of all the rows for each epoch."
    if orders and (how := resemblance(np.sort(orders[0]), orders[0])):
        yield f"The first epoch's order {how} the file's. {cure}"
    if orders[1:] and (how := resemblance(*orders)):
        yield f"The second epoch's order {how} the first's. {cure}"


def check_loader(
    loader: Iterable[Any] | str | Path, second: Iterable[Any] | None = None
) -> Judgement:
    """Go twice through a loader of (images, labels), or through two epochs, or read a file."""
    if isinstance(loader, str | Path):
        epochs = list(from_file(Path(loader)))
    else:
        epochs = [from_batches(loader), from_batches(loader if second is None else second)]
    checked = f"two epochs, of {len(epochs[0].x):,} and {len(epochs[1].x):,} rows"
    unjudged = "later epochs, the test set, and what the step does to a batch"
    return Judgement("loader", checked, list(dict.fromkeys(faults(epochs))), unjudged)
