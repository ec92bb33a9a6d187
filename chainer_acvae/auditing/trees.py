"""Trees as adversaries: boosted ones, and extra trees, which know a row by its near neighbours."""

import itertools

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from chainer_acvae.auditing.rows import Task

# With more than two categories, a round grows a tree for each, so there are fewer rounds.
MAX_ROUNDS, MIN_ROUNDS, MAX_TREES = 200, 5, 400
EXTRA_TREES, LEAST_EXTRA_TREES, EXTRA_TREE_ROWS = 200, 50, 2_000_000  # rows over all the trees
LEAF_CELLS = 10_000_000  # a tree holds a number for each node and category
TRUSTS = (0.999, 0.99, 0.9, 0.7, 0.5, 0.3, 0.1, 0.01)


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


def extra_tree_outputs(task: Task, rng: np.random.Generator) -> np.ndarray:
    """Fully grown trees are too sure, so the validation rows say how far to trust them."""
    fit, asked = (a.astype("float32") for a in (task.fit, np.vstack([task.validation, task.test])))
    count = min(EXTRA_TREES, max(LEAST_EXTRA_TREES, EXTRA_TREE_ROWS // len(fit)))
    grower = ExtraTreeClassifier if task.classes else ExtraTreeRegressor
    leaf = 1 + len(fit) * task.classes // LEAF_CELLS
    votes = np.zeros((len(asked), task.classes or 1))
    for seed in rng.integers(2**32, size=count):  # one at a time, for memory's sake
        tree = grower(min_samples_leaf=leaf, max_features="sqrt", random_state=seed)
        tree.fit(fit, task.fit_c)
        votes += tree.predict_proba(asked) if task.classes else tree.predict(asked)[:, None]
    blind = np.bincount(task.fit_c) / len(fit) if task.classes else task.fit_c.mean()
    held, test = np.split(votes / count - blind, [len(task.validation)])

    def loss(trust: float) -> float:
        guess = blind + trust * held
        if task.classes:
            return -np.log(guess[np.arange(len(held)), task.validation_c]).mean()
        return np.square(guess[:, 0] - task.validation_c).mean()

    outputs = blind + min(TRUSTS, key=loss) * test
    return np.log(outputs) if task.classes else outputs
