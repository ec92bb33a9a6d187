"""Pickles of version 1 name modules that have moved since. This keeps those names."""

import sys

from chainer_acvae.core import config
from chainer_acvae.data import schema
from chainer_acvae.inference import model
from chainer_acvae.nn import layout, networks

for module in (config, layout, model, networks):
    sys.modules["chainer_acvae." + module.__name__.rpartition(".")[2]] = module
sys.modules["chainer_acvae.datasets.schema"] = schema
