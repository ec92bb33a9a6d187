"""Mistakes in the game between the encoder and the adversary."""

from parity.mistakes.mistake import Mistake
from parity.reference.operations import Array, Tensors


class AdversarySignFlipped(Mistake):
    """The adversary's cross-entropy is added to the loss, so the encoder helps the adversary."""

    cure = "Subtract lambda times the cross-entropy."
    inconsistent = True

    def adversary_weight(self) -> float:
        return -super().adversary_weight()


class AdversaryTermDetached(Mistake):
    """The adversary's term is in the loss, but its gradient never reaches the encoder."""

    cure = "Detach z only in the adversary's own turn."
    inconsistent = True

    def censor(self, z: Array, batch: Tensors) -> tuple[Array | float, Array]:
        value, d_z = super().censor(z, batch)
        return value, 0 * d_z


class AdversaryLossLeaks(Mistake):
    """The gradient of the adversary's own loss reaches the encoder."""

    cure = "Detach z before the adversary's own loss."
    inconsistent = True

    def censor(self, z: Array, batch: Tensors) -> tuple[Array | float, Array]:
        value, d_z = super().censor(z, batch)
        return value, d_z + self.guess(z, batch)[1](1)


class AdversaryFirst(Mistake):
    """The adversary is updated before the encoder and decoder."""

    cure = "Update the encoder and decoder first, against the adversary as it stood."

    def alternate(self, step: str, batch: Tensors) -> None:
        self.scope = f"{step}/main/"
        self.adversary_turn(step, batch, self.encode(batch).z)
        self.main_turn(step, batch)


class AdversaryOnFreshCodes(Mistake):
    """The adversary trains on codes from the encoder after its update."""

    cure = "Reuse the z of the main turn, detached."

    def adversary_turn(self, step: str, batch: Tensors, z: Array) -> None:
        self.scope = f"{step}/unrecorded/"
        super().adversary_turn(step, batch, self.encode(batch).z)


class AdversaryOnMeans(Mistake):
    """The adversary trains on posterior means."""

    cure = "Train it on the sampled z."

    def adversary_turn(self, step: str, batch: Tensors, z: Array) -> None:
        means = self.tile(self.trace[f"{step}/main/mean"], self.settings["k"])
        super().adversary_turn(step, batch, means)


class AdversaryGradientsKept(Mistake):
    """The adversary's gradients still hold what the main loss left in them."""

    cure = "Clear the adversary's gradients after the main backward pass, not before it."
    inconsistent = True

    def clear_gradients(self, optimiser: str) -> None:
        if optimiser == "main":
            super().clear_gradients(optimiser)


class AdversaryInMainOptimiser(Mistake):
    """The main optimiser also moves the adversary."""

    cure = "Give the main optimiser every network but the adversary."
    inconsistent = True

    def parameters(self, optimiser: str) -> list[str]:
        names = super().parameters(optimiser)
        return names + [n for n in self.gradients if n not in names and optimiser == "main"]


class GradientNotReversed(Mistake):
    """The adversary's gradient reaches the encoder without its sign reversed."""

    cure = "Multiply it by -lambda on the way back."
    inconsistent = True

    def reverse(self, d_z: Array) -> Array:
        return -super().reverse(d_z)
