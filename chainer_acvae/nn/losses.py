"""One function per equation, in plain Chainer.

`posterior` is an encoder's output, [mean | ln_var]. Every loss is summed over columns and
averaged over rows. Each reads a variable argument once, so that it has one gradient for it.
"""

from collections.abc import Callable

from chainer_acvae.core import Array, array_module, chainer
from chainer_acvae.nn.kinds import BERNOULLI
from chainer_acvae.nn.layout import Layout
from chainer_acvae.nn.operations import F, Variable, operation


@operation
def sample(posterior: Variable, *, noise: Array) -> Variable:
    """Wang Eq. 2, reparameterised. Noise of shape (k, B, d) gives k·B codes."""
    mean, ln_var = F.split_axis(posterior, 2, axis=1)
    z = mean + F.exp(0.5 * ln_var) * noise
    return F.reshape(z, (-1, noise.shape[-1]))


@operation
def prior_kl(posterior: Variable) -> Variable:
    """KL[q(z|x) ‖ N(0, I)]: the first term of Wang Eq. 4 and of Moyer Eq. 18."""
    mean, ln_var = F.split_axis(posterior, 2, axis=1)
    return F.gaussian_kl_divergence(mean, ln_var) / len(posterior)


@operation
def nll(outputs: Variable, *, observed: Array, layout: Layout) -> Variable:
    """−log p(observed | outputs).

    For the decoder this is the second term of Wang Eq. 4; for the adversary, the
    cross-entropy of Eq. 6; for the predictor, the first term of Moyer Eq. 31.
    """
    if not chainer.config.train and layout.count(BERNOULLI) == layout.features:
        rows = array_module(observed).asarray(len(outputs), observed.dtype)
        return BERNOULLI.nll(observed, outputs, as_published=True) / rows
    cuts = [block.outputs.start for block in layout.blocks[1:]]
    parts = F.split_axis(outputs, cuts, axis=1) if cuts else [outputs]
    first, *rest = (
        block.kind.nll(observed[:, block.features], part)
        for block, part in zip(layout.blocks, parts, strict=True)
    )
    return sum(rest, first) / len(outputs)


@operation
def pairwise_kl(posterior: Variable) -> Variable:
    """The mean of all B² KL[q(z|x) ‖ q(z|x')], Moyer's bound on KL[q(z|x) ‖ q(z)] (Eq. 24).

    The log-determinants cancel in the mean and the rest factorises, so this costs O(B·d).
    """
    mean, ln_var = F.split_axis(posterior, 2, axis=1)
    offset = F.square(mean - F.mean(mean, axis=0))
    precision = F.exp(-ln_var)
    spread = F.mean(F.exp(ln_var) + offset, axis=0)
    return 0.5 * F.sum(spread * F.mean(precision, axis=0) + F.mean(offset * precision, axis=0) - 1)


@operation
def conditional_kl(posterior: Variable, prior: Variable) -> Variable:
    """KL[q(z1|x,s) ‖ p(z1|z2,y)] of the VFAE, with k rows of `prior` per row of `posterior`."""
    k = len(prior) // len(posterior)
    mean, ln_var = F.split_axis(F.tile(posterior, (k, 1)), 2, axis=1)
    prior_mean, prior_ln_var = F.split_axis(prior, 2, axis=1)
    ln_ratio = ln_var - prior_ln_var
    distance = F.square(mean - prior_mean) * F.exp(-prior_ln_var)
    return 0.5 * F.sum(F.exp(ln_ratio) + distance - ln_ratio - 1) / len(prior)


@operation
def mmd(z: Variable, *, groups: Array) -> Variable:
    """The VFAE's penalty: squared MMD between a group's codes and the rest, mean over groups.

    `groups` is one-hot. The kernel is exp(−|a − b|² / 2d).
    """
    centred = F.identity(z)
    centred = centred - F.mean(centred, axis=0)  # less cancellation in the distances
    norms = F.sum(F.square(centred), axis=1, keepdims=True)
    distances = norms + norms.T - 2 * F.matmul(centred, centred, transb=True)
    pair_weights = mmd_pair_weights(groups, lambda a, b: chainer.as_array(F.matmul(a, b)))
    return F.sum(F.exp(distances * (-0.5 / z.shape[1])) * pair_weights)


def mmd_pair_weights(groups: Array, dot: Callable[[Array, Array], Array]) -> Array:
    """What each pair's kernel counts for. A group that is absent, or fills the batch, is out."""
    xp, rows = array_module(groups), len(groups)
    members = groups.sum(axis=0)
    present = ((members > 0) & (members < rows)).astype(groups.dtype)
    contrast = groups / xp.maximum(members, 1) - (1 - groups) / xp.maximum(rows - members, 1)
    contrast *= present
    return dot(contrast, contrast.T) / xp.maximum(present.sum(), 1)


@operation
def scale_gradient(value: Variable, *, factor: float) -> Variable:
    """The same value. A negative factor is Xie's gradient reversal."""
    return factor * (value - value.array) + value.array
