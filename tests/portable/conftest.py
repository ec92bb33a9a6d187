import pytest

from chainer_acvae.core import chainer
from chainer_acvae.core.devices import chainer_device
from chainer_acvae.engines.kernels.portable import portable_kernels


@pytest.fixture
def place(device):
    with chainer.using_device(place := chainer_device(device)):
        yield place


@pytest.fixture
def kernels(place):
    return portable_kernels(place.xp, threads=3)
