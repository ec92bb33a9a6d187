"""The adversary who holds the model. It knows the density of each labelled row's code, so it can
undo each group's map, and ask under which group a code is likeliest.

The exact densities are best where rows repeat, as in a census. Where every row is new, wider ones
are, so several widths vote.
"""

from dataclasses import replace

import numpy as np

from chainer_acvae.auditing.bound import log_densities
from chainer_acvae.auditing.mixtures import vote
from chainer_acvae.auditing.rows import Labels
from chainer_acvae.inference.posteriors import Posteriors

WIDTHS = (0, 0.15, 0.3, 0.6)  # in standard deviations of the means, along each axis
MOST_ROWS, VALIDATION_DRAWS = 20_000, 2_000


def density_outputs(
    known: Posteriors, labels: Labels, test: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The logits of the `test` codes."""
    order = rng.permutation(len(known))
    # Each group's first row is kept, however rare the group is.
    fit = order[~labels.held[order]]
    fit = np.union1d(fit[:MOST_ROWS], fit[np.unique(labels.known[fit], return_index=True)[1]])
    held = np.resize(order[labels.held[order]], VALIDATION_DRAWS)

    def members(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        some, groups = known[rows], np.eye(labels.classes, dtype="float32")[labels.known[rows]]
        spread = some.mean.std(axis=0)
        widened = (replace(some, deviation=np.hypot(some.deviation, w * spread)) for w in WIDTHS)
        sums = np.dstack([log_densities(codes, each, groups) for each in widened])
        return sums - np.log(groups.sum(axis=0))[:, None]

    validation = members(fit, known[held].sample(rng))
    asked = members(np.union1d(fit, held), test.astype(float))
    return vote(validation, labels.known[held], asked, np.bincount(labels.known))
