import numpy as np
import pandas as pd
import pytest

import chainer_acvae


def sites(rows, seed=0, confounded=False):
    """Each site shifts a marker of its own. If confounded, two see one state each."""
    rng = np.random.default_rng(seed)
    site, ill = rng.integers(3, size=rows), rng.integers(2, size=rows)
    if confounded:
        ill = np.where(site < 2, site, ill)
    markers = 0.5 * rng.standard_normal((rows, 4))
    markers[:, 0] += 4 * ill
    markers[:, 1:] += 3 * np.eye(3)[site]
    table = pd.DataFrame(markers).add_prefix("m")
    return table.assign(site=np.array(list("abc"))[site], state=np.where(ill, "ill", "well"))


@pytest.fixture(scope="session")
def make_sites():
    return sites


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    def run(table, **settings):
        folder = tmp_path_factory.mktemp("hiding")
        table.to_csv(folder / "rows.csv", index=False)
        usual = {"nuisance": "site", "target": "state", "method": "vib", "cond": "partial"}
        usual |= {"latent": 3, "hidden": 8, "epochs": 8, "learning_rate": 0.02, "device": "cpu"}
        chainer_acvae.train(folder / "run", data=folder / "rows.csv", threads=1, **usual | settings)
        return folder / "run"

    return run


@pytest.fixture(scope="session")
def leaky(train):
    """A run that censors nothing, and its table."""
    table = sites(900)
    return train(table, method="censored", gamma=0.05, latent=4, hidden=16, epochs=15), table
