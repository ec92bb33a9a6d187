"""Gradient-boosted trees as an adversary."""

import itertools

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from chainer_acvae.auditing.rows import Task

# With more than two categories, a round grows a tree for each, so there are fewer rounds.
MAX_ROUNDS, MIN_ROUNDS, MAX_TREES = 200, 5, 400


def tree_outputs(task: Task, rng: np.random.Generator) -> np.ndarray:
    """The test rows' logits or values, after the round that did best on the validation rows."""
    rounds = MAX_ROUNDS if task.classes <= 2 else max(MAX_TREES // task.classes, MIN_ROUNDS)
    booster = HistGradientBoostingClassifier if task.classes else HistGradientBoostingRegressor
    model = booster(
        learning_rate=0.1 if task.classes <= 2 else 0.25,
        max_iter=rounds,
        l2_regularization=1.0,
        early_stopping=True,
        n_iter_no_change=20,
        random_state=int(rng.integers(2**32)),
    ).fit(task.fit, task.fit_c, X_val=task.validation, y_val=task.validation_c)
    stages = (model.staged_decision_function if task.classes else model.staged_predict)(task.test)
    best = int(np.argmax(model.validation_score_[1:]))  # the first score is from before any tree
    outputs = next(itertools.islice(stages, best, None)).reshape(len(task.test), -1)
    return np.hstack([np.zeros_like(outputs), outputs]) if task.classes == 2 else outputs
