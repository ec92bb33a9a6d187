"""The methods, the search and the leak, for scikit-learn."""

from chainer_acvae.transformer.encoder import InvariantEncoder
from chainer_acvae.transformer.scorer import leak_scorer
from chainer_acvae.transformer.tuned import TunedEncoder
