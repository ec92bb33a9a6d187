"""Answer a case of any kind: training steps, one operation, or fresh weights."""

import numpy as np

from parity.reference.architecture import layer_shapes
from parity.reference.networks import select
from parity.reference.operations import Tensors
from parity.reference.training import Training

# The scalar operations: their arguments, and how many of those have a gradient.
TERMS = {
    "kl": (("mean", "ln_var"), 2),
    "pairwise_kl": (("mean", "ln_var"), 2),
    "gaussian_kl": (("mean", "ln_var", "prior_mean", "prior_ln_var"), 4),
    "mmd": (("z", "s"), 1),
    "nll": (("output", "target"), 1),
}


class Reference(Training):
    def run(self) -> Tensors:
        """Every tensor of the case, in the order of computation."""
        kind = self.settings["kind"]
        if kind == "training":
            self.train()
        elif kind == "initialisation":
            self.draw_weights()
        elif kind == "adam":
            self.follow_gradients()
        else:
            for trial in self.settings["trials"]:
                self.scope = f"{trial}/"
                for name, value in self.operate(kind, select(self.inputs, self.scope)).items():
                    self.trace[self.scope + name] = value
        return self.trace

    def draw_weights(self) -> None:
        rng = np.random.default_rng(self.settings.get("seed", 0))
        for layer, shape in layer_shapes(self.settings).items():
            self.trace[f"{layer}/W"], self.trace[f"{layer}/b"] = self.initialise(*shape, rng)

    def follow_gradients(self) -> None:
        for number in range(1, self.settings["steps"] + 1):
            self.scope = f"step{number}/"
            self.gradients = select(self.inputs, f"{self.scope}grad/")
            self.update("main", sorted(self.weights))

    def operate(self, kind: str, given: Tensors) -> Tensors:
        if kind == "kl_matrix":
            return {"value": self.kl_matrix(given["mean"], given["ln_var"])}
        if kind == "activation":
            h, back_activation = self.activation(given["a"])
            return {"value": h, "grad/a": back_activation(given["upstream"])}
        if kind == "sample":
            z, back_sample = self.sample(given["mean"], given["ln_var"], given["noise"])
            d_mean, d_ln_var = back_sample(given["upstream"])
            return {"value": z, "grad/mean": d_mean, "grad/ln_var": d_ln_var}
        names, continuous = TERMS[kind]
        layout = [self.settings["layout"]] if kind == "nll" else []
        value, *gradients = getattr(self, kind)(*layout, *(given[name] for name in names))
        labels = (f"grad/{name}" for name in names[:continuous])
        return {"value": value, **dict(zip(labels, gradients, strict=True))}
