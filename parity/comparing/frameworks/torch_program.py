"""A port in PyTorch."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from parity.adapters.pytorch.borrowing import Borrowed
from parity.comparing.frameworks import torch_backend
from parity.comparing.program import Around, Layer, Program, Weight, intercepting, kind_of, named
from parity.errors import ParityError
from parity.reference.operations import Tensors

KINDS: dict[str, tuple[type, ...]] = {
    "linear": (nn.Linear,),
    "convolution": (nn.Conv1d, nn.Conv2d, nn.Conv3d),
    "deconvolution": (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
    "embedding": (nn.Embedding,),
    "batch normalisation": (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d),
    "normalisation": (nn.LayerNorm, nn.GroupNorm),
    "LSTM": (nn.LSTM, nn.LSTMCell),
    "GRU": (nn.GRU, nn.GRUCell),
    "RNN": (nn.RNN, nn.RNNCell),
}
ROLES = {"weight": "W", "bias": "b", "running_mean": "avg_mean", "running_var": "avg_var"}
ROLES |= {"weight_ih": "Wx", "weight_hh": "Wh", "bias_ih": "bx", "bias_hh": "bh"}
NORMALISING = {"weight": "gamma", "bias": "beta"}
EXTRAS = "padding_idx", "max_norm"


class TorchProgram(Program):
    framework, backend = "PyTorch", torch_backend

    def prepare(self, batch: Sequence[Any]) -> None:
        networks = named(self.model)
        self.root = networks[""] if "" in networks else nn.ModuleDict(networks)
        weights = list(self.root.parameters())
        if not all(weight.is_cpu for weight in weights):
            raise ParityError("the comparison runs on the CPU: call cpu() on the port")
        self.dtype = str(weights[0].dtype).removeprefix("torch.")
        self.resting = [name for name, module in self.root.named_modules() if not module.training]
        for module in self.root.modules():
            self.callback(setattr, module, "training", module.training)
        if any(map(nn.parameter.is_lazy, weights)):
            self.root.eval()
            self.call_losses(self.converted(list(batch)), training=False)
        self.layers = list(self.find_layers())
        tensors = self.tensors()
        names = (weight.name for layer in self.layers for weight in layer.weights)
        self.start = {name: tensors[name].numpy(force=True).copy() for name in names}
        parameters = dict(self.root.named_parameters())
        self.borrowed = self.enter_context(Borrowed(self.root.modules(), parameters, self.dtype))
        for optimiser in self.optimisers:
            if not isinstance(optimiser, torch.optim.Optimizer):
                raise ParityError(f"the port's optimiser is no torch.optim's: {type(optimiser)}")
            self.borrowed.adopt(optimiser)
        self.norms: dict[int, list[tuple[float, float]]] = {}  # before and after each step's hooks

    def tensors(self) -> dict[str, Tensor]:
        return dict([*self.root.named_parameters(), *self.root.named_buffers()])

    def find_layers(self) -> Iterator[Layer]:
        names = {tensor: name for name, tensor in self.tensors().items()}
        for name, module in self.root.named_modules():
            kind, cells = kind_of(module, KINDS), dict[str, list[Weight]]()
            roles = ROLES | NORMALISING if "normalisation" in str(kind) else ROLES
            for key, tensor in (
                *module.named_parameters("", False),
                *module.named_buffers("", False),
            ):
                stem, cell = re.split(r"(?=_l\d)|$", key)[:2]
                if kind and stem in roles:
                    cells.setdefault(cell, []).append(Weight(names[tensor], roles[stem]))
                elif isinstance(tensor, nn.Parameter):
                    yield Layer(names[tensor], "parameter", [Weight(names[tensor], "W")])
            settings = {"eps": module.eps} if "normalisation" in str(kind) else {}
            extras = {key: a for key in EXTRAS if (a := getattr(module, key, None)) is not None}
            if kind == "batch normalisation" and module.momentum is None:
                extras["momentum"] = None  # a plain average of all the batches
            elif kind == "batch normalisation":
                settings["decay"] = 1 - module.momentum
            for cell, weights in cells.items():
                yield Layer((name or "model") + cell, str(kind), weights, module, settings, extras)

    def write(self, weights: Tensors) -> None:
        tensors = self.tensors()
        for name, array in weights.items():
            tensors[name].data.copy_(torch_backend.tensor(array))

    def leaves(self, weights: Tensors) -> dict[str, Tensor]:
        self.write(weights)
        return super().leaves(weights) | dict(self.root.named_parameters())

    def evaluate(
        self, weights: dict[str, Tensor], batch: Sequence[Any], training: bool, around: Around
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        self.root.train(training)
        for name in self.resting:
            self.root.get_submodule(name).training = False
        classes = [each for classes in KINDS.values() for each in classes]
        with intercepting(classes, "forward", self.owned_by, around):
            losses = self.call_losses(batch, training)
        tensors = self.tensors()
        return losses, {name: tensors[name] for name in self.statistics()}

    def held(self, turn: int, presumed: set[str]) -> set[str]:
        held = {p for group in self.optimisers[turn].param_groups for p in group["params"]}
        return {name for name, p in self.root.named_parameters() if p in held and p.requires_grad}

    def leave_gradients(self, gradients: Tensors) -> None:
        self.root.zero_grad()
        self.set_gradients(gradients)

    def set_gradients(self, gradients: Tensors) -> list[Tensor]:
        tensors = self.tensors()
        given = [torch_backend.tensor(a.astype(self.start[n].dtype)) for n, a in gradients.items()]
        for name, gradient in zip(gradients, given, strict=True):
            tensors[name].grad = gradient
        return given

    def update(self, turn: int, weights: Tensors, gradients: Tensors) -> Tensors:
        self.write(weights)
        tensors, given = self.tensors(), self.set_gradients(gradients)
        before = torch.stack([each.norm() for each in given])
        self.optimisers[turn].step()
        after = torch.stack([each.norm() for each in given])
        norm, left = float(before.norm()), float(after.norm())
        scaled_alike = torch.allclose(after * norm, before * left, 1e-3, 0)
        self.norms.setdefault(turn, []).append((norm, left if scaled_alike else np.nan))
        return {name: tensors[name].numpy(force=True).copy() for name in gradients}

    def max_norm(self, turn: int) -> float | str:
        """Only if one clipping by norm accounts for what every step did to the gradients."""
        norms, left = np.transpose(self.norms[turn])
        for limit in np.inf, float(f"{left.max():.4g}"):
            if np.allclose(left, np.minimum(norms, limit), 1e-3, 0):
                return 0 if limit == np.inf else limit
        return "unknown"

    def options(self, turn: int) -> list[dict[str, Any]]:
        optimiser = self.optimisers[turn]
        shared = {"class": type(optimiser).__name__, "max_norm": self.max_norm(turn)}
        return [
            shared
            | group
            | dict(zip(("betas[0]", "betas[1]"), group.get("betas", ()), strict=False))
            for group in optimiser.param_groups
        ]
