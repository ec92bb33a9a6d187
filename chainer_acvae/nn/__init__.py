"""Networks, likelihoods and losses, in plain Chainer."""

from chainer_acvae.nn.kinds import CATEGORICAL, GAUSSIAN, KINDS
from chainer_acvae.nn.layout import Batch, Layout, Layouts
from chainer_acvae.nn.networks import MLP, Networks, weights_sha256
from chainer_acvae.nn.operations import Kernels, Operation, Variable, using_engine
