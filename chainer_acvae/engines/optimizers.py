"""Chainer's optimisers hold the state, so that any engine resumes another's run."""

from typing import Any

from chainer_acvae.core import chainer
from chainer_acvae.nn import MLP, Kernels

Adam, AdamRule = chainer.optimizers.Adam, chainer.optimizers.adam.AdamRule


def plain_adam_step(optimizer: Any, networks: list[MLP], kernels: Kernels) -> tuple[Any, ...]:
    """Counts a step, and gives its size, 1 − β1, 1 − β2 and ε; nothing unless it is plain Adam."""
    adam, t = optimizer.hyperparam, optimizer.t
    is_adam = type(optimizer) is Adam and not _has_hooks(optimizer._hookable)
    if not is_adam or adam.eta != 1 or adam.weight_decay_rate or adam.amsgrad or adam.adabound:
        return ()
    parameters = [each for net in networks for layer in net.layers for each in (layer.W, layer.b)]
    for parameter in parameters:
        rule = parameter.update_rule
        has_settings = type(rule) is not AdamRule or len(rule.hyperparam.__dict__) > 1
        if has_settings or not rule.enabled or rule.t != t or _has_hooks(rule._hookable):
            return ()
    optimizer.t = t + 1
    for parameter in parameters:
        rule = parameter.update_rule
        rule.t = t + 1
        # A snapshot's moments are still on the host.
        if not rule._state or type(rule._state["m"]) is not type(parameter.raw_array):
            rule._init_states(parameter)
    real = parameter.raw_array.dtype.type
    return kernels.step_size(optimizer, real), *map(
        real, (1 - adam.beta1, 1 - adam.beta2, adam.eps)
    )


def _has_hooks(hookable: Any) -> Any:
    return hookable._pre_update_hooks or hookable._post_update_hooks
