import numpy as np
import pandas as pd
import pytest

import chainer_acvae
from chainer_acvae import data as datasets
from chainer_acvae.core.config import Config
from chainer_acvae.training.loop import Training

SMALL = {"epochs": 2, "hidden": 8, "latent": 3, "engine": "stock", "device": "cpu", "threads": 1}


def made_up_people(rows=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"{n:03}" for n in range(rows)],
            "height": rng.normal(170, 10, rows).round(2),
            "colour": rng.choice(["red", "green", "blue"], rows),
            "smoker": rng.choice(["no", "yes"], rows),
            "visits": rng.integers(0, 9, rows),
            "site": rng.choice(["north", "south", "west"], rows),
            "income": rng.choice(["<=50K", ">50K"], rows),
        }
    )


@pytest.fixture
def people():
    return made_up_people()


@pytest.fixture
def saved(tmp_path):
    """Writes a DataFrame, text or bytes to a file, and gives its path."""

    def save(content, name="people.csv"):
        path = tmp_path / name
        if name.endswith(".parquet") and isinstance(content, pd.DataFrame):
            content.to_parquet(path)
            return path
        text = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return save


@pytest.fixture
def load(saved):
    """The Dataset of a table of people, or of something like it."""

    def load(content, name="people.csv", **settings):
        roles = {"nuisance": "site", "target": "income", "ignore": ["id"]}
        return datasets.load(Config(data=saved(content, name), **roles | settings))

    return load


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The model.h5 of a short run on the people, alone in its folder; the data are gone."""
    models = {}

    def train(**settings):
        key = tuple(settings.items())
        if key not in models:
            folder = tmp_path_factory.mktemp("trained")
            made_up_people().to_csv(folder / "people.csv", index=False)
            roles = {"nuisance": "site", "target": "income", "ignore": ["id"]}
            config = chainer_acvae.methods.configure(
                data=folder / "people.csv", **SMALL | roles | settings
            )
            training = Training(config, datasets.load(config))
            training.run()
            (folder / "people.csv").unlink()
            models[key] = folder / "model.h5"
            chainer_acvae.Model(training.method, training.dataset.schema).save(models[key])
        return models[key]

    return train


@pytest.fixture
def small():
    """The flags of a run that takes a moment."""
    return [part for name, value in SMALL.items() for part in (f"--{name}", value)]
