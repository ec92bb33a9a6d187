"""Images that are saved as rows of a table, as in label,pixel0,pixel1,..."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from chainer_acvae.core import counted, flag, listed, warning
from chainer_acvae.data.prepare.survey import PIXEL, Survey
from chainer_acvae.data.readers.names import patterns_for
from chainer_acvae.data.schema import Column

LEAST_PIXELS, LEAST_SIDE = 16, 8
LEAST_SIDE_IN_0_TO_1 = 16  # 64 or 100 such columns are more often scaled features
NAME = re.compile(r"(?i)pix|px")


def square(pixels: int) -> tuple[int, ...]:
    side = math.isqrt(pixels)
    return (side, side) if side * side == pixels and side >= LEAST_SIDE else ()


def columns(surveys: list[Survey]) -> dict[str, Column]:
    """Bytes that stop at exactly 255 are pixels, also if divided by it or called Bernoulli."""
    for run in _numbered_runs(surveys):
        are_bytes = all(seen.whole for seen in run) and any(len(s.first_rows) > 2 for s in run)
        are_divided = all(seen.grey for seen in run) and any(seen.too_many for seen in run)
        saturate = sum(seen.high == (1 if are_divided else 255) for seen in run) > 1
        if (are_bytes or are_divided) and (saturate or all(seen.kind for seen in run)):
            for seen in run:
                seen.kind = PIXEL
    pixels = [seen for seen in surveys if seen.kind == PIXEL]
    white = 255.0 if any(seen.high > 1 for seen in pixels) else 1.0
    return {seen.name: Column(seen.name, "bernoulli", scale=white) for seen in pixels}


def image_shape(surveys: list[Survey]) -> tuple[int, ...] | None:
    features = [seen for seen in surveys if seen.role == "feature"]
    if any(seen.kind != PIXEL for seen in features) or len(set(map(_stem, features))) != 1:
        return None
    return square(len(features)) or None


def notes(surveys: list[Survey]) -> Iterator[str]:
    every = dict.fromkeys(seen.name for seen in surveys)

    def option(names: list[str], kind: str) -> str:
        return flag("kinds", dict.fromkeys(patterns_for(names, every), kind))

    if names := [seen.name for seen in surveys if seen.kind == PIXEL]:
        read = f"Read {counted(len(names), 'column')} as Bernoulli pixels"
        if shape := image_shape(surveys):
            read += f", of {shape[0]} x {shape[1]} images"
        yield f"{read}. If they are not, give {option(names, 'gaussian')}."
    for run in _numbered_runs(surveys):
        names, highest = [seen.name for seen in run], max(seen.high for seen in run)
        are_bytes = highest > 1 and all(seen.whole for seen in run)
        are_shares = highest <= 1 and not all(seen.whole for seen in run)
        if are_bytes:
            is_likely = square(len(run)) and highest > 127
        else:
            is_likely = square(len(run)) and len(run) >= LEAST_SIDE_IN_0_TO_1**2
        if (are_bytes or are_shares) and (is_likely or NAME.search(names[0])) and not run[0].kind:
            yield warning(
                f"{listed(names, 2)} look like images, but are read as Gaussian columns, which "
                f"decode to any number. If they are pixels, give {option(names, PIXEL)}."
            )


def _numbered_runs(surveys: list[Survey]) -> Iterator[list[Survey]]:
    """Many features within 0..255, whose names differ only in their numbers."""
    runs = defaultdict(list)
    for seen in surveys:
        if seen.role == "feature":
            runs[_stem(seen)].append(seen)
    for run in runs.values():
        in_range = all(not s.is_text and s.low >= 0 and s.high <= 255 for s in run)
        is_open = all(seen.kind in (None, "bernoulli") for seen in run)
        if len(run) >= LEAST_PIXELS and in_range and is_open:
            yield run


def _stem(seen: Survey) -> str:
    return re.sub(r"\d", "", seen.name)
