"""Put cases into a folder, whole or not at all, and never over a different file unasked."""

import filecmp
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from parity.cases.files import Case, write_case
from parity.errors import ParityError


def export(cases: Iterable[Case | Path], folder: Path, overwrite: bool = False) -> list[Path]:
    """Write recorded cases and copy stored ones."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".export-") as staging:
        for case in cases:
            if isinstance(case, Path):
                shutil.copyfile(case, Path(staging, case.name))
            else:
                write_case(case, Path(staging, f"{case.name}.h5"))
        moves = {path: folder / path.name for path in sorted(Path(staging).iterdir())}
        for new, old in moves.items():
            if old.exists() and not overwrite and not filecmp.cmp(new, old, shallow=False):
                raise ParityError(f"{old} exists and differs; pass --overwrite to replace it")
        return [new.replace(target) for new, target in moves.items()]
