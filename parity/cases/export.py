"""Put cases into a folder, whole or not at all, and never over a different file unasked."""

import filecmp
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from parity.cases.files import Case, read_case, write_case
from parity.errors import ParityError


def export(
    cases: Iterable[Case | Path], folder: Path, overwrite: bool = False, suffix: str = ".h5"
) -> list[Path]:
    """Write recorded cases and copy stored ones."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".export-") as staging:
        for case in cases:
            if isinstance(case, Path) and case.suffix == suffix:
                shutil.copyfile(case, Path(staging, case.name))
            else:
                content = read_case(case) if isinstance(case, Path) else case
                write_case(content, Path(staging, content.name + suffix))
        moves = {path: folder / path.name for path in sorted(Path(staging).iterdir())}
        for new, old in moves.items():
            if old.exists() and not overwrite and not filecmp.cmp(new, old, shallow=False):
                raise ParityError(f"{old} exists and differs; pass --overwrite to replace it")
        return [new.replace(target) for new, target in moves.items()]
