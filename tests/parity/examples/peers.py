"""What other tools report of one small port with five differences. No test runs this.

    python -m tests.parity.examples.peers parity|padiff|comparer [MENDED ...]

Neither PaDiff nor the Comparer reads Chainer, so each gets the original in one that it does.
"""

import sys

import numpy as np
import torch
from torch import nn

ORIGINAL = {"eps": 2e-5, "momentum": 0.1, "slope": 0.2, "reduction": "mean", "rate": 0.01}
PLANTED = {"eps": 1e-3, "momentum": 0.01, "slope": 0.01, "reduction": "sum", "rate": 0.03}
X, Y = np.random.default_rng(0).random((8, 6), "float32"), np.arange(8) % 3


class Port(nn.Module):
    def __init__(self, eps, momentum, slope, reduction, rate):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm = nn.Linear(6, 5), nn.BatchNorm1d(5, eps, momentum)
        self.leaky, self.last = nn.LeakyReLU(slope), nn.Linear(5, 3)
        self.reduction, self.optimiser = reduction, torch.optim.SGD(self.parameters(), rate)

    def forward(self, x):
        return self.last(self.leaky(self.norm(self.first(x))))

    def loss(self, logits):
        return nn.functional.cross_entropy(logits, torch.tensor(Y), reduction=self.reduction)


def with_parity(port):
    import parity
    from chainer_acvae.core.compat import F, L, chainer

    link = chainer.Sequential(L.Linear(6, 5), L.BatchNormalization(5), F.leaky_relu, L.Linear(5, 3))
    optimiser = chainer.optimizers.SGD().setup(link)
    original = link, lambda x: F.softmax_cross_entropy(link(x), Y), optimiser
    ported = port, lambda x: port.loss(port(x)), port.optimiser
    print(parity.compare(original, ported, X, skip=["initialisation"]))


def with_padiff(port):
    import paddle
    import padiff

    class Original(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.norm = paddle.nn.Linear(6, 5), paddle.nn.BatchNorm1D(5, 0.9, 2e-5)
            self.leaky, self.last = paddle.nn.LeakyReLU(0.2), paddle.nn.Linear(5, 3)

        def forward(self, x):
            return self.last(self.leaky(self.norm(self.first(x))))

    layer = Original()
    padiff.auto_diff(
        *(layer, port, ({"x": paddle.to_tensor(X)}, {"x": torch.tensor(X)})),
        options={"atol": 1e-5, "compare_mode": "strict"},
        loss_fn=(lambda y: paddle.nn.functional.cross_entropy(y, paddle.to_tensor(Y)), port.loss),
        optimizer=(paddle.optimizer.SGD(0.01, layer.parameters()), port.optimiser),
    )


def with_comparer(port):
    import pytorch_pfn_extras as ppe
    from pytorch_pfn_extras.utils import comparer

    class Noting(nn.Module):
        def __init__(self, layers):
            super().__init__()
            self.layers = layers

        def forward(self, h):
            for number, layer in enumerate(self.layers.children()):
                comparer.intermediate_value(f"layer {number}", h := layer(h))
            return {"loss": self.layers.loss(h)}

    judge = comparer.Comparer(params=True, compare_fn=comparer.get_default_comparer(1e-4, 1e-6))
    for name, layers in ("original", Port(**ORIGINAL)), ("port", port):
        model = ppe.to(Noting(layers), "cpu")
        trainer = ppe.engine.create_trainer(model, layers.optimiser, 1, device="cpu")
        judge.add_engine(name, trainer, [torch.tensor(X)])
    judge.compare()


if __name__ == "__main__":
    tool, *mended = sys.argv[1:]
    globals()[f"with_{tool}"](Port(**PLANTED | {name: ORIGINAL[name] for name in mended}))
