"""The experiment of Wang et al.: python train.py --cond full --lambda 20

To read the experiment, or to copy it, open parity/paper.py. It is the same model in one file of
plain Chainer, and gives the same weights. This command adds speed, run folders and your own data.
"""

import sys

from chainer_acvae.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
