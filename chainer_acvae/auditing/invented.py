"""The adversaries who hold the model and feed it rows of their own making.

Sharp codes keep fine structure, such as the planes on which rows with a zero lie. A few thousand
codes cannot teach that, but a plain model of the labelled rows gives any number of them.
"""

import numpy as np

from chainer_acvae.auditing import patient, synthesis
from chainer_acvae.auditing.batch_effects import by_offsets
from chainer_acvae.auditing.rows import Labels, Pair
from chainer_acvae.data import Split
from chainer_acvae.inference.fitted import Fitted

# Each trains a network of its own. One that learns from all kinds of row finds much less.
SYNTHESISERS = {
    "copula": synthesis.by_copula,
    "sequential": synthesis.by_columns,
    "mixture": synthesis.by_clusters,
    "offsets": by_offsets,
}
MOST_COLUMNS = {"sequential": 50, "mixture": 500}  # these take only tables
MOST_GROUPS, MOST_CELLS = 100, 500_000_000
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
    if model.schema.image_shape or not 0 < labels.classes <= MOST_GROUPS:
        return None
    if way in MOST_COLUMNS and (layout.shape or layout.columns > MOST_COLUMNS[way]):
        return None
    rows = min(ROWS_A_STEP * patient.MOST_STEPS, MOST_CELLS // layout.columns)
    each = max(synthesis.LEAST_REPEATS, rows // labels.classes)
    members = [np.flatnonzero(labels.known == group) for group in range(labels.classes)]
    s = known.s[np.concatenate([rng.choice(own, each) for own in members])]
    blocks = []
    for x in SYNTHESISERS[way](known.x, labels.known, each, rng):
        categories = x[:, layout.columns - len(layout.groups) :]
        categories.round(out=categories)
        own, s = s[: len(x)], s[len(x) :]
        blocks.append(model.codes(x, own, seed=int(rng.integers(2**32))))
    codes, c = np.concatenate(blocks), np.arange(labels.classes).repeat(each)
    task = Labels(Pair(c, c[:1]), False, "the invented rows", 0).task(Pair(codes, test))
    outputs = patient.train_patiently(task, rng, EFFORT, SIZE).outputs
    return outputs + np.log(np.bincount(labels.known))
