"""What the methods share: their networks, their optimisers and the co-trained adversary."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from chainer_acvae import losses
from chainer_acvae.compat import chainer
from chainer_acvae.config import Config
from chainer_acvae.devices import Array, array_module, chainer_device
from chainer_acvae.engine import Engine, Loss, Objective, Value
from chainer_acvae.errors import AcvaeError
from chainer_acvae.layout import Layouts
from chainer_acvae.networks import MLP, Networks
from chainer_acvae.streams import stream


@dataclass(frozen=True)
class Batch:
    """B rows of features, with standard normal noise of shape (draws, k, B, latent)."""

    x: Array
    s: Array
    y: Array | None
    noise: Array

    def tiled(self, rows: Array) -> Array:
        """`rows` once for each of the k samples, to match the k·B codes."""
        k = self.noise.shape[1]
        return rows if k == 1 else array_module(rows).tile(rows, (k, 1))


class Method(ABC):
    """A method's networks and one training step. A subclass gives `objective`."""

    conditionings: ClassVar[tuple[str, ...]]
    weights: ClassVar[tuple[str, ...]]  # the settings that its objective reads
    defaults: ClassVar[Mapping[str, Any]] = {}
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # by shipped data set
    noise_draws: ClassVar[int] = 1  # 0 for a deterministic encoder
    supervised: ClassVar[bool] = False
    has_prior: ClassVar[bool] = False  # whether p(z) = N(0, I) is part of the model

    def __init__(self, config: Config, layouts: Layouts) -> None:
        """Fresh networks on `config.device` ("auto" leaves them on the CPU)."""
        if self.supervised and not layouts.y.features:
            raise AcvaeError(f"--method {config.method} predicts a target: name one with --target")
        self.config, self.layouts = config, layouts
        self.encoder_takes_s = config.cond == "full"
        self.decoder_takes_s = config.cond != "basic"
        self.device = chainer_device("cpu" if config.device == "auto" else config.device)
        self.nets = {
            name: MLP(sizes, stream(config.seed, name), config.dtype)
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

    def players(self) -> dict[str, list[str]]:
        """The networks that each optimiser updates."""
        main = [name for name in self.nets if name != "adversary"]
        return {"main": main, "adversary": ["adversary"]}

    @abstractmethod
    def objective(self, ops: Engine, batch: Batch) -> tuple[Objective, Value]:
        """The terms that the main optimiser minimises, and the codes z that they use."""

    def update(self, ops: Engine, batch: Batch) -> dict[str, Loss]:
        """The main networks move first; then the adversary, on the same codes, detached."""
        objective, z = self.objective(ops, batch)
        main = ops.minimize(self.optimizers["main"], objective)
        cross_entropy = self.adversary_nll(ops, batch, z.array)
        adversary = ops.minimize(self.optimizers["adversary"], [(1.0, cross_entropy)])
        return {"loss": main, "adversary_loss": adversary}

    def encoder_inputs(self, x: Array, s: Array) -> tuple[Array, ...]:
        return (x, s) if self.encoder_takes_s else (x,)

    def decoder_inputs(self, z: Value, s: Array) -> tuple[Value, ...]:
        return (z, s) if self.decoder_takes_s else (z,)

    def encode(self, ops: Engine, batch: Batch) -> tuple[Value, Value]:
        """The posterior's [mean | ln_var], and k samples from it."""
        posterior = ops.mlp(self.nets["encoder"], *self.encoder_inputs(batch.x, batch.s))
        return posterior, ops.sample("z", posterior, batch.noise[0])

    def reconstruction_nll(self, ops: Engine, batch: Batch, z: Value) -> Value:
        outputs = ops.mlp(self.nets["decoder"], *self.decoder_inputs(z, batch.tiled(batch.s)))
        x = batch.tiled(batch.x)
        return ops.term("nll", losses.nll, outputs, observed=x, layout=self.layouts.x)

    def adversary_nll(self, ops: Engine, batch: Batch, z: Value | Array) -> Value:
        outputs, s = ops.mlp(self.nets["adversary"], z), batch.tiled(batch.s)
        return ops.term("adversary_nll", losses.nll, outputs, observed=s, layout=self.layouts.s)

    def prediction_nll(self, ops: Engine, batch: Batch, z: Value) -> Value:
        outputs, y = ops.mlp(self.nets["predictor"], z), batch.tiled(batch.y)
        return ops.term("prediction_nll", losses.nll, outputs, observed=y, layout=self.layouts.y)
