"""What `import chainer` finds in a process that an old script starts. It makes way for Chainer."""

import importlib
import sys

del sys.modules["chainer"]
importlib.import_module("chainer_acvae.core.compat").prepare_for_scripts()
