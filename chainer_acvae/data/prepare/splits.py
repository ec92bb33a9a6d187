"""Which rows train, and which are held out."""

from collections.abc import Collection

import numpy as np

from chainer_acvae.core import AcvaeError, Config, flag, stream

HELD_OUT_SHARE = 0.2


def choose_rows(
    rows: int, config: Config, has_test_set: bool, must_train: Collection[int] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the training rows and the held-out rows. Validation leaves test rows in neither."""
    train, held_out = np.ones(rows, bool), np.zeros(rows, bool)
    free = np.ones(rows, bool)
    free[list(must_train)] = False
    for purpose, wanted in (("test", not has_test_set), ("validation", config.validation)):
        if wanted:
            order = stream(config.seed, f"{purpose} rows").permutation(rows)
            chosen = order[(train & free)[order]][: round(HELD_OUT_SHARE * int(train.sum()))]
            if not len(chosen):
                raise AcvaeError(f"there are too few rows to hold out a {purpose} set")
            held_out = np.zeros(rows, bool)
            held_out[chosen] = True
            train &= ~held_out
    return train, held_out


def choose_groups(
    groups: np.ndarray, config: Config, has_test_set: bool
) -> tuple[np.ndarray, np.ndarray]:
    """As `choose_rows`, given each row's group, of which a fifth are held out whole."""
    names, numbers = np.unique(groups, return_inverse=True)
    if len(names) < (least := 3 + (config.validation and not has_test_set)):
        raise AcvaeError(
            f"{flag('split_by')} needs {least} groups, and {config.split_by} has {len(names)}"
        )
    train, held_out = choose_rows(len(names), config, has_test_set)
    return train[numbers], held_out[numbers]


def rows_note(train: int, held_out: int, config: Config, has_test_set: bool) -> str:
    if not held_out:
        return f"Rows: {train:,} to train on."
    groups = f" of the groups of {config.split_by}" if config.split_by else ""
    drawn = f"a {HELD_OUT_SHARE:.0%} split{groups} by {flag('seed')}"
    if config.validation:
        use = f"to validate on ({drawn}; the test rows are not used)"
    else:
        use = "to test on" if has_test_set else f"to test on ({drawn})"
    return f"Rows: {train:,} to train on, {held_out:,} {use}."
