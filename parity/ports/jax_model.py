"""The adversarially censored autoencoder in JAX.

Weights are a flat dict under their names in `model.h5`. Functions return their intermediates
beside their results; under `jax.jit`, those that nobody reads cost nothing.
"""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

Tree = dict[str, Array]


class Hyper(NamedTuple):
    cond: str = "full"
    lam: float = 0.0
    gamma: float = 1.0
    learning_rate: float = 1e-3


class Player(NamedTuple):
    """Weights with their optimiser's state."""

    weight: Tree
    m: Tree
    v: Tree
    t: Array


Optimiser = Callable[[Player, Tree, float], Player]


def initialise(
    key: Array,
    cond: str = "full",
    *,
    pixels: int = 784,
    classes: int = 10,
    latent: int = 20,
    hidden: int = 500,
    layers: int = 1,
) -> Tree:
    middle = [hidden] * layers
    networks = {
        "encoder": [pixels + classes * (cond == "full"), *middle, 2 * latent],
        "decoder": [latent + classes * (cond != "basic"), *middle, pixels],
        "adversary": [latent, *middle, classes],
    }
    weights = {}
    for name, sizes in networks.items():
        for number, (fan_in, fan_out) in enumerate(pairwise(sizes), start=1):
            key, draw = jax.random.split(key)
            normal = jax.random.normal(draw, (fan_out, fan_in), jnp.float32)
            weights[f"{name}/l{number}/W"] = normal * fan_in**-0.5
            weights[f"{name}/l{number}/b"] = jnp.zeros(fan_out, jnp.float32)
    return weights


def fresh_player(weights: Mapping[str, Any]) -> Player:
    weight = {name: jnp.array(value) for name, value in weights.items()}
    m, v = (jax.tree.map(jnp.zeros_like, weight) for _ in range(2))
    return Player(weight, m, v, jnp.zeros((), jnp.result_type(*weight.values())))


def players(weights: Mapping[str, Any]) -> tuple[Player, Player]:
    """The main player and the adversary, before their first step."""
    adversary = {name: w for name, w in weights.items() if name.startswith("adversary/")}
    main = {name: w for name, w in weights.items() if name not in adversary}
    return fresh_player(main), fresh_player(adversary)


def mlp(weights: Tree, name: str, h: Array) -> tuple[Array, Tree]:
    depth = sum(key.startswith(f"{name}/") for key in weights) // 2
    seen = {f"{name}/input": h}
    for number in range(1, depth + 1):
        layer = f"{name}/l{number}"
        h = seen[layer] = h @ weights[f"{layer}/W"].T + weights[f"{layer}/b"]
        if number < depth:
            h = seen[f"{name}/h{number}"] = jnp.tanh(h)
    return h, seen


def sample(mean: Array, ln_var: Array, noise: Array) -> Array:
    return (mean + jnp.exp(ln_var / 2) * noise).reshape(-1, mean.shape[1])


def kl(mean: Array, ln_var: Array) -> Array:
    return jnp.sum(mean**2 + jnp.exp(ln_var) - ln_var - 1) / (2 * len(mean))


def bernoulli_nll(logits: Array, x: Array) -> Array:
    return jnp.sum(jax.nn.softplus(logits) - x * logits) / len(x)


def cross_entropy(logits: Array, one_hot: Array) -> Array:
    return -jnp.sum(one_hot * jax.nn.log_softmax(logits)) / len(one_hot)


def adversary_loss(weights: Tree, z: Array, s: Array) -> tuple[Array, Tree]:
    logits, seen = mlp(weights, "adversary", z)
    loss = cross_entropy(logits, s)
    return loss, seen | {"adversary/nll": loss}


def main_loss(
    weights: Tree, adversary: Tree, x: Array, s: Array, noise: Array, hyper: Hyper
) -> tuple[Array, Tree]:
    """`s` is one-hot and `noise` is (k, B, latent)."""
    posterior, seen = mlp(weights, "encoder", jnp.hstack([x, s]) if hyper.cond == "full" else x)
    mean, ln_var = jnp.split(posterior, 2, axis=1)
    z = sample(mean, ln_var, noise)
    x, s = jnp.tile(x, (len(noise), 1)), jnp.tile(s, (len(noise), 1))
    logits, decoded = mlp(weights, "decoder", z if hyper.cond == "basic" else jnp.hstack([z, s]))
    seen |= decoded | {"mean": mean, "ln_var": ln_var, "z": z}
    seen |= {"kl": kl(mean, ln_var), "decoder/nll": bernoulli_nll(logits, x)}
    loss = hyper.gamma * seen["kl"] + seen["decoder/nll"]
    if hyper.lam:
        guess, guessed = adversary_loss(adversary, z, s)
        loss, seen = loss - hyper.lam * guess, seen | guessed
    return loss, seen


def adam(player: Player, grads: Tree, learning_rate: float) -> Player:
    """Chainer's Adam. optax's differs: it adds epsilon after the bias correction."""
    t = player.t + 1
    m = jax.tree.map(lambda m, g: m + (1 - 0.9) * (g - m), player.m, grads)
    v = jax.tree.map(lambda v, g: v + (1 - 0.999) * (g * g - v), player.v, grads)
    size = learning_rate * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
    weight = jax.tree.map(lambda w, m, v: w - size * m / (jnp.sqrt(v) + 1e-8), player.weight, m, v)
    return Player(weight, m, v, t)


def step(
    main: Player,
    adversary: Player,
    x: Array,
    s: Array,
    noise: Array,
    hyper: Hyper,
    optimiser: Optimiser = adam,
) -> tuple[Player, Player, dict[str, dict[str, Any]]]:
    """The VAE's turn, then the adversary's on the same codes."""
    (loss, seen), grads = jax.value_and_grad(main_loss, has_aux=True)(
        main.weight, adversary.weight, x, s, noise, hyper
    )
    main = optimiser(main, grads, hyper.learning_rate)
    turns = {"main": {**seen, "loss": loss, "grad": grads}}
    (loss, seen), grads = jax.value_and_grad(adversary_loss, has_aux=True)(
        adversary.weight, seen["z"], jnp.tile(s, (len(noise), 1))
    )
    adversary = optimiser(adversary, grads, hyper.learning_rate)
    return main, adversary, turns | {"adversary": {**seen, "loss": loss, "grad": grads}}


@partial(jax.jit, static_argnames=("hyper", "optimiser"), donate_argnames=("main", "adversary"))
def train_step(
    main: Player,
    adversary: Player,
    x: Array,
    s: Array,
    noise: Array,
    hyper: Hyper,
    optimiser: Optimiser = adam,
) -> tuple[Player, Player, Array]:
    """`step`, compiled to update the players in place, giving only the main loss."""
    main, adversary, turns = step(main, adversary, x, s, noise, hyper, optimiser)
    return main, adversary, turns["main"]["loss"]
