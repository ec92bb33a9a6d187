"""The same step on another number of rows, which shows a batch size that is written in."""

from typing import Any

import numpy as np

from parity.comparing import causes
from parity.comparing.step import Step, Trace
from parity.comparing.twins import Batches, Twins
from parity.errors import ParityError
from parity.reference.operations import Tensors

FEWEST_ROWS = 4  # batch normalisation of fewer magnifies rounding
UNJUDGED = "other batch sizes"


def taken(part: Any, rows: int, chosen: list[int]) -> Any:
    """Along the first axis that has as many `rows`."""
    if type(part) in (list, tuple) and len(part) == rows:
        return [part[row] for row in chosen]
    shape = tuple(getattr(part, "shape", ()))
    return part[(slice(None),) * shape.index(rows) + (np.array(chosen),)] if rows in shape else part


def resized(batches: Batches) -> Batches | None:
    """Without the last row, or with each row twice. None if the rows cannot be found in both."""
    first: Any = next(iter(batches.original), None)
    rows = len(first) if type(first) in (list, tuple) or np.ndim(first) else 0
    chosen = list(range(rows - 1)) if rows > FEWEST_ROWS else sorted(2 * list(range(rows)))
    other = Batches(*([taken(part, rows, chosen) for part in batch] for batch in batches))
    counts = {
        sum(new is not old for new, old in zip(*sides, strict=True))
        for sides in zip(other, batches, strict=True)
    }
    return other if len(counts) == 1 and 0 not in counts else None


def resized_step(twins: Twins, weights: Tensors, cut: bool) -> Step | None:
    batches = resized(twins.batches)
    try:
        trace = Trace(twins, weights, batches) if batches else None
    except ParityError:  # the original is written for one size
        trace = None
    if not trace or not all(np.isfinite(value).all() for value in trace.values.values()):
        twins.unjudged.append(UNJUDGED)
        return None
    when = f", on {len(trace.batches.original[0])} rows"
    try:
        return Step(twins, trace, twins.cuts(weights, True, trace.batches) if cut else {}, when)
    except ParityError as error:
        twins.add("the loss", f"{error}{when}", causes.BATCH_SIZE)
        return None
