"""The raw features as an adversary sees them, and the t-SNE of codes."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from chainer_acvae.auditing.rows import Pair
from chainer_acvae.core import stream
from chainer_acvae.nn import Layout

MAX_RAW_FEATURES, COMPONENTS = 200, 64
CELLS_AT_ONCE = 10_000_000


def raw_features(x: Pair, layout: Layout, seed: int) -> tuple[Pair, str]:
    """Features from stored rows, and what to call them. Too many give way to their PCA."""
    if layout.features <= MAX_RAW_FEATURES:
        return Pair(*map(layout.expand, x)), "raw features"
    rng = stream(seed, "audit components")
    rows = max(CELLS_AT_ONCE // layout.features, COMPONENTS)
    sample = layout.expand(x.train[rng.permutation(len(x.train))[:rows]])
    count = min(COMPONENTS, len(sample))
    pca = PCA(count, svd_solver="randomized", random_state=int(rng.integers(2**32)))
    with np.errstate(invalid="ignore"):  # constant features have no share of variance
        pca.fit(sample)

    def project(stored: np.ndarray) -> np.ndarray:
        parts = np.split(stored, range(rows, len(stored), rows))
        return np.concatenate([pca.transform(layout.expand(part)) for part in parts])

    return Pair(*map(project, x)), f"raw features ({count} principal components)"


def tsne_points(z: np.ndarray, seed: int) -> np.ndarray:
    centred = z - z.mean(axis=0, dtype=float)
    if not np.ptp(z, axis=0).any():
        return np.zeros((len(z), 2))
    tsne = TSNE(
        perplexity=min(30, (len(z) - 1) / 3),
        max_iter=500,
        init="pca" if z.shape[1] > 1 else "random",
        random_state=int(stream(seed, "audit tsne").integers(2**32)),
    )
    # scikit-learn's t-SNE wants two columns or more; a column of zeros changes no distance.
    return tsne.fit_transform(np.pad(centred / centred.std(), ((0, 0), (0, 1))))
