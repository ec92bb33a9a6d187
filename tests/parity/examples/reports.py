"""Compare examples with their right or careless ports, and print the outcomes as JSON.

python -m tests.parity.examples.reports torch/vae/right flax/dcgan/careless
"""

import importlib
import json
import sys

import numpy as np

import parity
from chainer_acvae.core.compat import chainer
from tests.parity.examples import originals


def report(framework, name, kind):
    careless = kind == "careless"
    np.random.seed(0)
    original, batch = getattr(originals, name)()
    port = getattr(importlib.import_module(f"tests.parity.examples.in_{framework}"), name)
    if framework == "keras":
        sys.modules["keras"].utils.set_random_seed(0)
    elif framework == "torch":
        sys.modules["torch"].manual_seed(0)
    port = port(careless)
    # JAX compiles every operation anew for another number of rows.
    skip = ["batch_size"] if framework == "flax" and name not in ("mnist", "vae") else []
    found = parity.compare(original, port, batch, steps=2, skip=skip)
    differences = [[each.cause.name, each.place] for each in found.differences]
    outcome = {"differences": differences, "worst": found.worst, "text": str(found)}
    if framework != "torch" and name in ("mnist", "defaults") and not careless:
        found.copy_weights()
        outcome["losses"] = losses(original, port, batch, framework)
    return outcome


def losses(original, port, batch, framework):
    """Of both in evaluation mode, called as their users would."""
    with chainer.using_config("train", False):
        ours = original[1](*batch).item()
    x, mode = batch[0], {}
    if x.ndim == 4:
        x, mode = x.transpose(0, 2, 3, 1), {"training": False}
    model = [port[0]] if framework == "flax" else []
    return ours, port[1](*model, x, batch[1], **mode).item()


if __name__ == "__main__":
    print(json.dumps({name: report(*name.split("/")) for name in sys.argv[1:]}))
