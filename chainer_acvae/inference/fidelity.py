"""How much of its input a transfer keeps, and whether it leaves the range of the data."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from chainer_acvae.core import counted, flag, listed, warning
from chainer_acvae.data import Schema

LEAST_ROWS = 10  # beyond one for each group
FAITHFUL = 0.8  # of the variance, or of the labels


class Fidelity:
    """Compares stored rows before and after, within each group: the rest is meant to go."""

    def __init__(self, schema: Schema) -> None:
        self._columns, self._of_images = schema.stored_features, bool(schema.image_shape)
        self._is_label = np.array([bool(c.categories) for c in self._columns], bool)
        varying = [not (c.categories or c.constant) for c in self._columns]
        self._numeric = slice(None) if self._of_images else np.array(varying, bool)
        self._rows, self._same_labels, self._products = 0, 0, np.zeros((2, 2))
        self._sizes: dict[str, int] = defaultdict(int)
        self._sums: dict[str, np.ndarray] = {}
        self._zero = np.array([-c.mean / c.scale for c in self._columns])
        self._negative = np.zeros((2, len(self._columns)), int)

    def add(self, before: np.ndarray, after: np.ndarray, groups: np.ndarray) -> None:
        self._rows += len(before)
        pair = np.stack([before[:, self._numeric], after[:, self._numeric]], dtype=float)
        self._products += np.einsum("aij,bij->ab", pair, pair)
        for group in np.unique(groups):
            self._sizes[group] += int((rows := groups == group).sum())
            self._sums[group] = self._sums.get(group, 0) + pair[:, rows].sum(axis=1)
        if not self._of_images:
            self._same_labels += int((before == np.rint(after))[:, self._is_label].sum())
            zero = self._zero.astype(before.dtype)
            self._negative += [(before < zero).sum(axis=0), (after < zero).sum(axis=0)]

    def notes(self, shift: bool) -> Iterator[str]:
        if self._rows >= len(self._sizes) + LEAST_ROWS:
            yield from self._kept(shift)
            yield from self._below_zero()

    def _kept(self, shift: bool) -> Iterator[str]:
        between = sum(sums @ sums.T / self._sizes[group] for group, sums in self._sums.items())
        (before, both), (_, after) = self._products - between
        figures, shares = [], []
        if before > 1e-9 * self._rows:
            shares.append(both**2 / (before * after) if after > 0 else 0.0)
            within = "within a group" if len(self._sizes) > 1 else "over all rows"
            figures.append(
                f"{np.sqrt(max(after, 0) / before):.2f} of the features' spread {within} "
                f"(R² {shares[0]:.2f} with the input)"
            )
        if labels := self._rows * self._is_label.sum():
            shares.append(self._same_labels / labels)
            figures.append(f"{shares[-1]:.0%} of the labels")
        if not figures:
            return
        kept = f"output keeps {' and '.join(figures)}."
        if shift:
            yield f"The {kept} It hides less than decoding alone does, so audit it."
        elif min(shares) >= FAITHFUL or self._of_images:
            yield f"The {kept}"
        else:
            yield warning(
                f"the {kept} Every row is decoded from its code alone, even if it was in that "
                f"group already. {flag('shift', True)} keeps more, and hides less."
            )

    def _below_zero(self) -> Iterator[str]:
        before, after = self._negative
        never = (before == 0) & (self._zero < 0) & ~self._is_label
        if count := int(after[never].sum()):
            names = [
                c.name for c, hit in zip(self._columns, never & (after > 0), strict=True) if hit
            ]
            share = count / (self._rows * never.sum())
            yield warning(
                f"the output has {counted(count, 'negative value')} ({share:.1%}) where the input "
                f"has none, in {listed(names)}. There is no count likelihood: for counts or "
                "concentrations, take logarithms first, as with log(1 + x), and train again."
            )
