"""What the methods share: their networks, the one forward pass, and the players' turns."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar

from chainer_acvae.core import AcvaeError, Config, chainer, flag, stream
from chainer_acvae.core.arrays import Array
from chainer_acvae.core.devices import chainer_device
from chainer_acvae.core.streams import seeded_globally
from chainer_acvae.engines.kernels.fused import FusedKernels
from chainer_acvae.engines.kernels.portable import portable_kernels
from chainer_acvae.engines.stock import StockEngine
from chainer_acvae.engines.tape import PortableTape, Tape
from chainer_acvae.methods import engine_rule, factory
from chainer_acvae.nn import Batch, Layouts, Networks, Variable, using_engine
from chainer_acvae.nn.fingerprint import fixed_inputs
from chainer_acvae.nn.losses import nll, sample


class Method(ABC):
    """A method's networks and one training step. A subclass gives `loss`."""

    conditionings: ClassVar[tuple[str, ...]]
    weights: ClassVar[tuple[str, ...]]  # the settings that its loss reads
    defaults: ClassVar[Mapping[str, float]] = {}
    presets: ClassVar[Mapping[str, Mapping[str, float]]] = {}  # by shipped data set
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
        self.networks.cleargrads()  # Chainer starts them at NaN, and a fast engine stores none
        self._as_built = engine_rule.watch_objects(self)

    def sizes(self) -> dict[str, list[int]]:
        """The layer sizes of each network, from its input to its output."""
        (x, s, _), latent = self.layouts, self.config.latent
        hidden = [self.config.hidden] * self.config.layers
        return {
            "encoder": [x.features + self.s_size("encoder"), *hidden, 2 * latent],
            "decoder": [latent + self.s_size("decoder"), *hidden, x.outputs],
            "adversary": [latent, *hidden, s.outputs],
        }

    def s_size(self, name: str) -> int:
        """How much of a network's input is s, which it takes as a second argument."""
        takes_s = {"encoder": self.encoder_takes_s, "decoder": self.decoder_takes_s}
        return self.layouts.s.features if takes_s.get(name) else 0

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
        (chainer.config.acvae_engine or self.engine).minimize(self.optimizers[player], loss)
        chainer.report({"loss" if player == "main" else f"{player}_loss": loss})

    def encode(self, x: Array, s: Array, noise: Array) -> tuple[Variable, Variable]:
        """The posterior's [mean | ln_var] and k samples of it; with no draws, the output twice."""
        posterior = self.nets["encoder"](x, s) if self.encoder_takes_s else self.nets["encoder"](x)
        z = sample(posterior, noise=noise[0]) if len(noise) else posterior
        return posterior, z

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
    def engine(self) -> StockEngine | Tape:
        """The one in the settings, unless the code or the objects are not the shipped ones."""
        if self.config.engine == "stock":
            return StockEngine()
        if objection := self.objection():
            engine_rule.fall_back(objection, required=None)
            return StockEngine()
        if self.config.engine == "fused":
            return Tape(FusedKernels(self.device.xp))
        kernels = portable_kernels(self.device.xp, self.config.threads or 1)
        for network in self.nets.values():
            for layer in network.layers:
                kernels.adopt(layer)
        self._as_built = engine_rule.watch_objects(self)
        return PortableTape(kernels)

    def objection(self) -> str | None:
        """Why a fast engine may not run this method as it is now."""
        return engine_rule.code_objection(type(self), self.config) or self._as_built.change()

    def step(self, batch: Batch, recorder: Tape | None = None) -> dict[str, Variable]:
        """`update` on the engine or a recorder. Gives what it passed to `chainer.report`."""
        reported: dict[str, Variable] = {}
        seeded = self.seeded("own steps", self.optimizers["main"].t)
        with using_engine(recorder or self.engine), chainer.Reporter().scope(reported), seeded:
            self.update(batch)
        return reported

    def seeded(self, purpose: str, number: int = 0) -> contextlib.AbstractContextManager:
        """Users' own code may draw random numbers, as dropout does. It runs only on stock."""
        if self.engine.name != "stock":
            return contextlib.nullcontext()
        return seeded_globally(stream(self.config.seed, purpose, number), self.device.xp)

    @contextlib.contextmanager
    def inferring(self) -> Iterator[None]:
        engine = self.engine
        if engine.name != "stock" and (objection := self.objection()):
            engine_rule.fall_back(objection, required=None)
            engine = StockEngine()
        device, measuring = chainer.using_device(self.device), chainer.using_config("train", False)
        with using_engine(engine), device, measuring, chainer.no_backprop_mode():
            yield
