"""Takes each axis to its normal quantile within the group. In one dimension that hides all."""

import numpy as np
from scipy.special import ndtr, ndtri

from chainer_acvae.aligning.linear import group_columns, regression_shift
from chainer_acvae.inference.alignment import Quantiles, Step
from chainer_acvae.inference.posteriors import Posteriors
from chainer_acvae.nn import Layout

KNOTS, ROWS_AT_ONCE = 256, 4_096
OUTER_SHARE = 0.001  # of the rows lie beyond the knots; as much is spread evenly, so that all rise


def quantile_steps(
    rows: Posteriors, held: np.ndarray, layout: Layout, room: float, target: np.ndarray | None
) -> list[Step]:
    """A shift by all the nuisances, then the quantiles within the first one's groups.

    For codes of one axis, `room` is how far above ½ the AUC may be.
    """
    shift, columns = regression_shift(rows, held), group_columns(layout)[0]
    centred, members = shift.forward(rows.mean, rows.given)[0], rows.given[:, columns]
    low = np.quantile(centred - 4 * rows.deviation, OUTER_SHARE / 2, axis=0)
    high = np.quantile(centred + 4 * rows.deviation, 1 - OUTER_SHARE / 2, axis=0)
    knots = np.ascontiguousarray(np.linspace(low, high, KNOTS, axis=1))
    below = np.zeros((len(columns), *knots.shape))
    for some in np.array_split(np.arange(len(rows)), 1 + len(rows) // ROWS_AT_ONCE):
        for axis, along in enumerate(knots):
            mean, deviation = centred[some, axis, None], rows.deviation[some, axis, None]
            below[:, axis] += members[some].T @ ndtr((along - mean) / deviation)
    # The pooled rows count as one more in each group, which may have none of its own.
    shares = (below + below.sum(axis=0) / max(1, members.sum())) / (
        members.sum(axis=0)[:, None, None] + 1
    )
    shares += OUTER_SHARE * ((np.arange(KNOTS) + 0.5) / KNOTS - shares)
    if room:
        shares = _tilted(shares, rows.mean[:, 0], members, target, room)
    return [shift, Quantiles(columns, knots, ndtri(shares))]


def _tilted(
    shares: np.ndarray, z: np.ndarray, members: np.ndarray, target: np.ndarray | None, room: float
) -> np.ndarray:
    """Lets the groups differ in how many rows fall below one threshold, and in nothing else.

    A target that depends on the group gains most from that. Two groups whose shares below the
    threshold differ by d are told apart with an AUC of ½ + d/2.
    """
    middle = 0.5
    if target is not None and len(classes := np.unique(target)) == 2:
        middle = np.mean(target == min(classes, key=lambda kind: z[target == kind].mean()))
    gaps = ((z < np.quantile(z, middle)) - middle) @ members / (members.sum(axis=0) + 1)
    gaps *= min(1, 2 * room / (np.ptp(gaps) or 1))
    bent = [
        np.interp(own, [0, middle + gap, 1], [0, middle, 1])
        for own, gap in zip(shares, gaps, strict=True)
    ]
    return np.array(bent)
