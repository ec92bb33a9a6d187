"""A new pickle holds data and public names, so that it outlives any move of our modules."""

import pickle
import re

import numpy as np
import pytest

import chainer_acvae

X = np.random.default_rng(0).normal(size=(30, 3))


@pytest.fixture(scope="module")
def encoder():
    small = chainer_acvae.InvariantEncoder(epochs=1, hidden=3, latent=2, random_state=0)
    return small.fit(X, sensitive_features=np.arange(30) % 2)


def test_it_names_no_module_of_ours_or_of_chainer(encoder):
    names = re.findall(rb"c(chainer[\w.]*\n\w+)\n", pickle.dumps(encoder, protocol=2))
    assert sorted(names) == [b"chainer_acvae\nInvariantEncoder", b"chainer_acvae\nModel"]


@pytest.mark.usefixtures("one_noise")
def test_it_gives_the_same_codes(encoder):
    again = pickle.loads(pickle.dumps(encoder))
    np.testing.assert_array_equal(again.transform(X), encoder.transform(X))


def test_one_from_a_later_release_is_refused(encoder, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("chainer_acvae.core.storage.LATEST_VERSION", 99)
        stored = pickle.dumps(encoder)
    with pytest.raises(chainer_acvae.AcvaeError, match="version 99.*upgrade"):
        pickle.loads(stored)
