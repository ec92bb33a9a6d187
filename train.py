"""The experiment of Wang et al.: python train.py --cond full --lambda 20"""

import sys

from chainer_acvae.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
