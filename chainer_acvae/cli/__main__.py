import sys

from chainer_acvae.cli import main

sys.exit(main())
