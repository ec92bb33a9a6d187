"""The host's time for the paper's step on a GPU, if the device took no time at all.

    python -m tests.cpu_cuda -m benchmarks.host

The hidden layers are narrow, which spares the emulator and changes no launch.
"""

import statistics
import sys

from benchmarks.run import CONFIG, step_seconds, steps
from chainer_acvae import data
from chainer_acvae.core.devices import chainer_device
from chainer_acvae.training.loop import Training


def main() -> None:
    if not (emulator := sys.modules.get("cpu_cuda.device")):
        sys.exit(__doc__)
    config = CONFIG.replace(engine="portable", device="0", hidden=8)
    chainer_device(config.device).use()
    steps(training := Training(config, data.load(config)), 40)  # records both kinds of step
    print("kernels in each graph:", *map(len, emulator.graphs.values()))
    for graph in emulator.graphs.values():
        graph.clear()
    epochs = [step_seconds(training, 600) for _ in range(9)]
    print(f"the host's time for a step: {1e3 * statistics.median(epochs):.3f} ms")


if __name__ == "__main__":
    main()
