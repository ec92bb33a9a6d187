import numpy as np
import pytest


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    """Drawing them would take most of these tests' time."""
    monkeypatch.setattr("chainer_acvae.figures.run.draw_run", lambda *_: [])


@pytest.fixture(scope="session")
def rows():
    """60 images of 4 x 4 pixels, and their three groups."""
    rng = np.random.default_rng(0)
    return rng.random((60, 4, 4), "float32"), np.arange(60, dtype="int32") % 3


@pytest.fixture(scope="session")
def settings(rows, tmp_path_factory):
    np.savez(file := tmp_path_factory.mktemp("rows") / "rows.npz", x=rows[0], s=rows[1])
    sizes = {"hidden": 5, "latent": 2, "batch_size": 16, "epochs": 2}
    return {"data": file, "lambda_": 1.0, "threads": 1, "device": "cpu", **sizes}
