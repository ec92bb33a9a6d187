import os
import sys
from pathlib import Path

import tests.cpu_cuda

if sys.argv[1:] in ([], ["-h"], ["--help"]):
    sys.exit(tests.cpu_cuda.__doc__)
# Every Python below this one imports site/sitecustomize.py as it starts.
search = filter(None, [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")])
variables = os.environ | {"PYTHONPATH": os.pathsep.join(search)}
os.execve(sys.executable, [sys.executable, *sys.argv[1:]], variables)
