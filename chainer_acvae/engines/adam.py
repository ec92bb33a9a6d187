"""Chainer's Adam, as the kernels take it. The state stays in Chainer's optimisers, so that any
engine resumes another's run."""

from collections.abc import Iterable
from typing import TypeAlias

from chainer_acvae.core import AcvaeError, Array, chainer, flag
from chainer_acvae.nn import MLP, Kernels

Adam, AdamRule = chainer.optimizers.Adam, chainer.optimizers.adam.AdamRule
AdamStep: TypeAlias = tuple[Array, ...]  # its size, 1 − β1, 1 − β2 and ε


def plain_adam_step(
    optimizer: chainer.Optimizer, networks: list[MLP], kernels: Kernels
) -> AdamStep:
    """Counts a step, and gives its constants."""
    parameters = [each for net in networks for layer in net.layers for each in (layer.W, layer.b)]
    if not is_plain_adam(optimizer, parameters):
        raise AcvaeError(f"an optimiser is not plain Adam: use {flag('engine', 'stock')}")
    optimizer.t += 1
    for parameter in parameters:
        rule = parameter.update_rule
        rule.t = optimizer.t
        # A snapshot's moments are still on the host.
        if not rule._state or type(rule._state["m"]) is not type(parameter.raw_array):
            rule._init_states(parameter)
    adam, real = optimizer.hyperparam, parameter.raw_array.dtype.type
    size = kernels.step_size(optimizer, real)
    return size, real(1 - adam.beta1), real(1 - adam.beta2), real(adam.eps)


def is_plain_adam(optimizer: chainer.Optimizer, parameters: Iterable[chainer.Parameter]) -> bool:
    if type(optimizer) is not Adam or _has_hooks(optimizer):
        return False
    adam = optimizer.hyperparam
    if adam.eta != 1 or adam.weight_decay_rate or adam.amsgrad or adam.adabound:
        return False
    for parameter in parameters:
        rule = parameter.update_rule
        if type(rule) is not AdamRule or vars(rule.hyperparam) != {"_parent": adam}:
            return False
        if not rule.enabled or rule.t != optimizer.t or _has_hooks(rule):
            return False
    return True


def _has_hooks(owner: chainer.Optimizer | chainer.UpdateRule) -> bool:
    return bool(owner._hookable._pre_update_hooks or owner._hookable._post_update_hooks)
