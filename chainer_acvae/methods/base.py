"""What the methods share: their networks, the one forward pass, and the players' turns."""

import contextlib
import functools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from chainer_acvae.core import AcvaeError, Config, chainer, flag, stream
from chainer_acvae.core.devices import Array, chainer_device
from chainer_acvae.core.streams import seeded_globally
from chainer_acvae.engines.kernels.fused import FusedKernels
from chainer_acvae.engines.kernels.portable import portable_kernels
from chainer_acvae.engines.stock import StockEngine
from chainer_acvae.engines.tape import Declined, PortableTape, Tape
from chainer_acvae.methods import factory
from chainer_acvae.methods.rehearsal import objection
from chainer_acvae.nn import Batch, Layouts, Networks, Variable, using_engine
from chainer_acvae.nn.fingerprint import fixed_inputs
from chainer_acvae.nn.losses import nll, sample


class Method(ABC):
    """A method's networks and one training step. A subclass gives `loss`."""

    conditionings: ClassVar[tuple[str, ...]]
    weights: ClassVar[tuple[str, ...]]  # the settings that its loss reads
    defaults: ClassVar[Mapping[str, Any]] = {}
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # by shipped data set
    noise_draws: ClassVar[int] = 1  # 0 for a deterministic encoder
    supervised: ClassVar[bool] = False
    has_prior: ClassVar[bool] = False  # whether p(z) = N(0, I) is part of the model

    def __init__(self, config: Config, layouts: Layouts) -> None:
        """Fresh networks on `config.device` ("auto" leaves them on the CPU)."""
        if self.supervised and not layouts.y.features:
            method = flag("method", config.method)
            raise AcvaeError(f"{method} predicts a target: name one with {flag('target')}")
        self.config, self.layouts = config, layouts
        self.encoder_takes_s = config.cond == "full"
        self.decoder_takes_s = config.cond != "basic"
        self.device = chainer_device("cpu" if config.device == "auto" else config.device)
        self.nets = {
            name: factory.make(name, sizes, self.s_size(name), layouts.x, config, self.supervised)
            for name, sizes in self.sizes().items()
        }
        self.networks = Networks(self.nets).to_device(self.device)
        self.optimizers = {
            name: chainer.optimizers.Adam(config.learning_rate).setup(
                Networks({member: self.nets[member] for member in members})
            )
            for name, members in self.players().items()
        }

    def sizes(self) -> dict[str, list[int]]:
        """The layer sizes of each network, from its input to its output."""
        (x, s, _), latent = self.layouts, self.config.latent
        hidden = [self.config.hidden] * self.config.layers
        return {
            "encoder": [x.features + s.features * self.encoder_takes_s, *hidden, 2 * latent],
            "decoder": [latent + s.features * self.decoder_takes_s, *hidden, x.outputs],
            "adversary": [latent, *hidden, s.outputs],
        }

    def s_size(self, name: str) -> int:
        """How much of a network's input is s, which it takes as a second argument."""
        takes_s = {"encoder": self.encoder_takes_s, "decoder": self.decoder_takes_s}
        return self.layouts.s.features * takes_s.get(name, False)

    def fixed_inputs(self, name: str) -> list[Array]:
        s_size = self.s_size(name)
        return fixed_inputs([self.sizes()[name][0] - s_size, s_size], self.config.dtype)

    def players(self) -> dict[str, list[str]]:
        """The networks that each optimiser updates."""
        return {"main": [n for n in self.nets if n != "adversary"], "adversary": ["adversary"]}

    @abstractmethod
    def loss(self, batch: Batch, posterior: Variable, z: Variable) -> Variable:
        """What the main optimiser minimises."""

    def update(self, batch: Batch) -> None:
        """The main networks move first; then the adversary, on the same codes, detached."""
        posterior, z = self.encode(batch.x, batch.s, batch.noise)
        self.minimize("main", self.loss(batch, posterior, z))
        self.minimize("adversary", self.adversary_nll(batch, z.array))

    def minimize(self, player: str, loss: Variable) -> None:
        self.engine.minimize(self.optimizers[player], loss)
        chainer.report({"loss" if player == "main" else f"{player}_loss": loss})

    def encode(self, x: Array, s: Array, noise: Array) -> tuple[Variable, Variable]:
        """The posterior's [mean | ln_var] and k samples from it; with no draws, it twice."""
        posterior = self.nets["encoder"](x, s) if self.encoder_takes_s else self.nets["encoder"](x)
        return posterior, sample(posterior, noise=noise[0]) if len(noise) else posterior

    def decode(self, z: Variable, s: Array) -> Variable:
        return self.nets["decoder"](z, s) if self.decoder_takes_s else self.nets["decoder"](z)

    def reconstruction_nll(self, batch: Batch, z: Variable) -> Variable:
        outputs = self.decode(z, batch.tiled(batch.s))
        return nll(outputs, observed=batch.tiled(batch.x), layout=self.layouts.x)

    def adversary_nll(self, batch: Batch, z: Variable) -> Variable:
        return nll(self.nets["adversary"](z), observed=batch.tiled(batch.s), layout=self.layouts.s)

    def prediction_nll(self, batch: Batch, z: Variable) -> Variable:
        return nll(self.nets["predictor"](z), observed=batch.tiled(batch.y), layout=self.layouts.y)

    @functools.cached_property
    def engine(self) -> Any:
        """The one that was asked for, unless its results would not be stock Chainer's."""
        if self.config.engine == "stock":
            return StockEngine()
        with chainer.using_device(self.device):
            reason = objection(self)
        if self.config.engine == "portable":
            if reason:  # stock's bits would pass for portable ones
                raise Declined(reason)
            return PortableTape(portable_kernels(self.device.xp, self.config.threads or 1))
        if reason:
            warnings.warn(f"Using the stock engine: {reason}.", stacklevel=1)
            return StockEngine()
        return Tape(FusedKernels(self.device.xp))

    def step(self, batch: Batch) -> dict[str, Any]:
        """`update` on the engine. Gives what it passed to `chainer.report`."""
        reported: dict[str, Any] = {}
        with using_engine(self.engine), chainer.Reporter().scope(reported), self.seeded_step():
            self.update(batch)
        return reported

    def seeded_step(self) -> contextlib.AbstractContextManager:
        return self.seeded("own steps", self.optimizers["main"].t)

    def seeded(self, purpose: str, number: int = 0) -> contextlib.AbstractContextManager:
        """Users' own networks may draw random numbers, as dropout does."""
        if self.config.network != "own":
            return contextlib.nullcontext()
        return seeded_globally(stream(self.config.seed, purpose, number), self.device.xp)

    @contextlib.contextmanager
    def inferring(self) -> Iterator[None]:
        device, measuring = chainer.using_device(self.device), chainer.using_config("train", False)
        with using_engine(self.engine), device, measuring, chainer.no_backprop_mode():
            yield
