"""python -m chainer_acvae SCRIPT.py [ARGUMENTS] runs an old Chainer script, unedited."""

import runpy
import sys
from pathlib import Path

from chainer_acvae.core import compat


def main(arguments: list[str]) -> int:
    is_module = arguments[:1] == ["-m"] and len(arguments) > 1
    if not (is_module or (arguments and Path(arguments[0]).is_file())):
        problem = f"there is no file {arguments[0]}" if arguments else "no script is named"
        print(f"error: {problem}. {__doc__} The commands are under `acvae`.", file=sys.stderr)
        return 2
    compat.prepare_for_scripts()
    if is_module:
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
        runpy.run_path(arguments[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
