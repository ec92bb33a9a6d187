"""The adversaries who hold the model and feed it rows of their own making.

Sharp codes keep fine structure, such as the planes on which rows with a zero lie. A few thousand
codes cannot teach that, but a plain model of the labelled rows gives any number of them.
"""

import numpy as np

from chainer_acvae.auditing import patient, synthesis
from chainer_acvae.auditing.rows import Labels, Pair
from chainer_acvae.data import Split
from chainer_acvae.inference.fitted import Fitted

# Each trains a network of its own. One that learns from all kinds of row finds much less.
SYNTHESISERS = {
    "copula": synthesis.by_copula,
    "sequential": synthesis.by_columns,
    "mixture": synthesis.by_clusters,
}
MOST_COLUMNS = {"copula": 500, "sequential": 50, "mixture": 500}
MOST_GROUPS = 100
SIZE, EFFORT, ROWS_A_STEP = patient.Size(hidden=128, batch_size=512, patience=400), 0.5, 20


def invented_outputs(
    model: Fitted,
    known: Split,
    way: str,
    labels: Labels,
    test: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """The logits of the `test` codes. `known` are the rows that `labels` describes."""
    layout = model.schema.layouts.x
    if layout.shape or layout.columns > MOST_COLUMNS[way] or not 0 < labels.classes <= MOST_GROUPS:
        return None
    each = max(synthesis.LEAST_REPEATS, ROWS_A_STEP * patient.MOST_STEPS // labels.classes)
    x = SYNTHESISERS[way](known.x, labels.known, each, rng)
    categories = x[:, layout.columns - len(layout.groups) :]
    categories.round(out=categories)
    members = [np.flatnonzero(labels.known == group) for group in range(labels.classes)]
    s = known.s[np.concatenate([rng.choice(own, each) for own in members])]
    codes, c = model.codes(x, s, seed=int(rng.integers(2**32))), np.arange(len(x)) // each
    task = Labels(Pair(c, c[:1]), False, "the invented rows", 0).task(Pair(codes, test))
    outputs = patient.train_patiently(task, rng, EFFORT, SIZE).outputs
    return outputs + np.log(np.bincount(labels.known))
