"""Makes a method's networks: the papers' perceptrons, our convolutional pair, or the user's own."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chainer_acvae.core import AcvaeError, Array, Config, F, chainer, flag, stream, worded
from chainer_acvae.core.config import OwnNetworks
from chainer_acvae.core.errors import blaming
from chainer_acvae.core.streams import seeded_globally
from chainer_acvae.nn import MLP, Layout, Variable
from chainer_acvae.nn.convolutional import ConvDecoder, ConvEncoder
from chainer_acvae.nn.fingerprint import fixed_inputs, outputs_of

REPLACEABLE = ("encoder", "decoder", "adversary", "predictor")
# Loading or aligning one model must not overwrite the weights of another.
_in_use: weakref.WeakValueDictionary[int, chainer.Parameter] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class NetworkSpec:
    """What a function that makes networks is asked for."""

    __module__ = "chainer_acvae"

    name: str  # encoder, decoder, adversary or predictor
    shape: tuple[int, ...]  # of one row of the data, channels first
    latent: int  # the size of a code
    s_size: int  # the width of its second input, s; 0 if it has none
    outputs: int  # how many numbers it gives for each row


class Shaped(chainer.Chain):
    """Stands between a method, whose rows are flat, and a link that sees them channels first."""

    def __init__(self, link: chainer.Link, spec: NetworkSpec, x: Layout) -> None:
        super().__init__()
        self.spec, self.x = spec, x
        with self.init_scope():
            self.link = link

    def forward(self, *inputs: Variable | Array) -> Variable:
        first, *s = map(chainer.as_variable, inputs)
        x = self.x
        if self.spec.name == "encoder" and x.channels_last:
            first = F.transpose(F.reshape(first, (-1, *x.shape)), (0, 3, 1, 2))
        elif self.spec.name == "encoder":
            first = F.reshape(first, (-1, *self.spec.shape))
        outputs = self._checked(self.link(first, *s), len(first))
        if self.spec.name == "decoder" and x.channels_last:
            blocks = (len(first), -1, self.spec.shape[0], math.prod(self.spec.shape[1:]))
            outputs = F.transpose(F.reshape(outputs, blocks), (0, 1, 3, 2))
        return F.reshape(outputs, (-1, self.spec.outputs))

    def _checked(self, outputs: object, rows: int) -> Variable:
        size = self.spec.outputs
        if not isinstance(outputs, chainer.Variable):
            found = f"a {type(outputs).__name__}. Chainer prefers an inherited __call__ to forward"
        elif outputs.shape[:1] != (rows,) or outputs.size != rows * size:
            found = f"the shape {outputs.shape}"
        else:
            return outputs
        raise AcvaeError(
            f"your {self.spec.name} must give one Variable with {size:,} numbers for each "
            f"row, but for {rows} rows it gives {found}"
        )


def make(
    name: str, sizes: Sequence[int], s_size: int, x: Layout, config: Config, supervised: bool
) -> chainer.Link:
    """`sizes` are those of the perceptron that the papers would use."""
    rng, link = stream(config.seed, name), None
    spec = NetworkSpec(name, x.channels_first, config.latent, s_size, sizes[-1])
    with chainer.using_config("dtype", np.dtype(config.dtype)):
        if config.network == "conv":
            link = _convolutional(spec, sizes, supervised, rng)
        elif config.network == "own" and name in REPLACEABLE:
            return _own(spec, sizes[0], x, config) or MLP(sizes, rng, config.dtype)
    return MLP(sizes, rng, config.dtype) if link is None else Shaped(link, spec, x)


def _convolutional(
    spec: NetworkSpec, sizes: Sequence[int], supervised: bool, rng: np.random.Generator
) -> chainer.Link | None:
    channels, *lengths = spec.shape
    if not lengths:
        raise AcvaeError(
            f"{flag('network', 'conv')} is for images, or for an array of (rows, channels, time) "
            "such as .npz, HDF5 and .mat files hold; these data are a table"
        )
    if spec.name == "encoder":
        pools = supervised and len(lengths) == 1
        return ConvEncoder(spec.shape, spec.s_size, sizes[1:], pools, rng)
    if spec.name == "decoder":
        return ConvDecoder((spec.outputs // math.prod(lengths), *lengths), sizes[:-1], rng)
    return None


def _own(spec: NetworkSpec, width: int, x: Layout, config: Config) -> Shaped | None:
    """It is tried at once, which also gives Chainer's lazy parameters their sizes."""
    if not isinstance(config.network, OwnNetworks):
        raise AcvaeError(
            "this run was trained with your own networks, and a stored file holds no code: give "
            f"their function again, as {worded('--network FILE.py:FUNCTION', 'network=FUNCTION')}"
        )
    with seeded_globally(stream(config.seed, f"own {spec.name}")):
        with blaming(f"making your {spec.name} failed"):
            link = config.network.factory(spec)
        if link is None:
            return None
        if not isinstance(link, chainer.Link):
            found = f"a {type(link).__name__}"
            raise AcvaeError(f"your {spec.name} must be a Chainer link or None, not {found}")
        if any(id(param) in _in_use for param in link.params()):
            raise AcvaeError(
                f"your {spec.name} has weights that another network is using: "
                "make a new link each time that your function is called"
            )
        _in_use.update({id(param): param for param in link.params()})
        network = Shaped(link.to_device("@numpy"), spec, x)
        inputs = fixed_inputs([width - spec.s_size, spec.s_size], config.dtype)
        arguments = "x" if spec.name == "encoder" else "z"
        if spec.s_size:
            arguments += ", s"
        with blaming(f"calling your {spec.name} on ({arguments}) failed"):
            first, second = (outputs_of(network, inputs) for _ in range(2))
    if not np.allclose(first, second, equal_nan=True):
        raise AcvaeError(
            f"your {spec.name} gives two results for one input: it may draw random numbers, or "
            "count its calls, only if chainer.config.train"
        )
    if unused := [name for name, param in network.link.namedparams() if param.array is None]:
        raise AcvaeError(f"your {spec.name} never uses {unused[0][1:]}, which so has no size")
    return network
