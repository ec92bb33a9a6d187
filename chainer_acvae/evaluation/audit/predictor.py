"""How good a supervised model's own predictions are, and how they differ between groups."""

from typing import Any

import numpy as np

from chainer_acvae.evaluation.audit.scores import (
    classification_scores,
    parity_gap,
    regression_scores,
)


def predictor_scores(
    outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, continuous: bool
) -> dict[str, Any]:
    """`outputs` holds logits, or for a `continuous` target its means in the first column."""
    outputs, varies = outputs.astype(float), y.min() < y.max()
    if continuous:
        predicted = outputs[:, :1]
        scores = regression_scores(outputs[:, 0], y.astype(float)) if varies else {}
    else:
        predicted = outputs.argmax(axis=1)[:, None] == np.arange(outputs.shape[1])
        scores = classification_scores(outputs, y.astype(int)) if varies else {}
    kept = {k: v for k, v in scores.items() if not k.startswith(("mutual_information", "p_value"))}
    return kept | {"parity_gap": parity_gap(predicted, groups)}


def quartile_groups(values: np.ndarray) -> np.ndarray:
    """Groups for a continuous nuisance. A value that fills a quartile is a group of its own."""
    edges = np.quantile(values, [0.25, 0.5, 0.75], method="lower")
    groups = np.searchsorted(edges, values)
    common = [edge for edge in edges if (values == edge).mean() >= 0.25]
    return 2 * groups + np.isin(values, common)
