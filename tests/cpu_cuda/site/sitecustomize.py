import sys
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

if not find_spec("cupy"):
    sys.exit("The emulator needs CuPy: pip install -r tests/cpu_cuda/requirements.txt")
# By its path, and under a name of its own, since a child process may start anywhere.
spec = spec_from_file_location("cpu_cuda", Path(__file__).parents[1] / "__init__.py")
sys.modules["cpu_cuda"] = module_from_spec(spec)
__import__("cpu_cuda.device")
