"""Writes the table of runs, the page of claims and the figures."""

from collections.abc import Sequence
from pathlib import Path

from chainer_acvae import figures
from chainer_acvae.core import AcvaeError
from chainer_acvae.core.storage import write_atomically
from chainer_acvae.experiments import page, pictures, results


def write_report(folders: Sequence[Path], out: Path) -> tuple[Path, int]:
    """Gives the page and the number of runs."""
    found = results.collect(folders)
    if not found:
        raise AcvaeError(f"no finished run and no runs.csv in {', '.join(map(str, folders))}")
    out.mkdir(parents=True, exist_ok=True)
    results.write_table(out / "runs.csv", found)
    write_atomically(out / "reproduction.md", page.render(found).encode())
    for name, figure, lacks_folders in pictures.draw_all(found):
        if not (lacks_folders and (out / name).exists()):  # it could only be redrawn poorer
            figures.save(figure, out / name)
    return out / "reproduction.md", len(found)
