"""Networks, likelihoods and losses, in plain Chainer."""

from chainer_acvae.nn.kinds import CATEGORICAL, GAUSSIAN, KINDS
from chainer_acvae.nn.layout import Batch, Layout, Layouts
from chainer_acvae.nn.networks import MLP, Networks, is_tanh_perceptron, weights_sha256
from chainer_acvae.nn.operations import Kernels, Variable, using_engine
