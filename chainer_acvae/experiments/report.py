"""Writes the table of runs, the page of claims and the figures."""

from collections.abc import Sequence
from pathlib import Path

from chainer_acvae import figures
from chainer_acvae.core import AcvaeError
from chainer_acvae.core.storage import write_atomically
from chainer_acvae.experiments import own_runs, page, pictures, results
from chainer_acvae.experiments.grid import PAPERS, read_grid
from chainer_acvae.training.folder import run_name


def write_report(folders: Sequence[Path], out: Path) -> tuple[list[Path], int]:
    """Gives the pages and the number of runs."""
    found = results.collect(folders)
    if not found:
        raise AcvaeError(f"no finished run and no runs.csv in {', '.join(map(str, folders))}")
    planned = {(job.name, job.config.epochs) for paper in PAPERS for job in read_grid(paper)}
    names = [(run_name(run.config.replace(engine="fused")), run.config.epochs) for run in found]
    own = [run for run, name in zip(found, names, strict=True) if name not in planned]
    pages = {}
    if len(own) < len(found):
        pages[out / "reproduction.md"] = page.render(found)
    if own:
        pages[out / "runs.md"] = own_runs.render(own)
    _refuse_others_files(out / "runs.csv", pages)

    out.mkdir(parents=True, exist_ok=True)
    results.write_table(out / "runs.csv", found)
    for path, text in pages.items():
        write_atomically(path, text.encode())
    if own:
        figures.save(own_runs.draw(own), out / "runs.png")
    for name, figure, lacks_folders in pictures.draw_all(found) if len(own) < len(found) else ():
        if not (lacks_folders and (out / name).exists()):  # it could only be redrawn poorer
            figures.save(figure, out / name)
    return list(pages), len(found)


def _refuse_others_files(table: Path, pages: dict[Path, str]) -> None:
    foreign = [table] if table.exists() and not results.is_our_table(table) else []
    for path, text in pages.items():
        if path.exists() and not path.read_bytes().startswith(text.partition("\n")[0].encode()):
            foreign.append(path)
    if foreign:
        raise AcvaeError(
            f"{foreign[0]} is not acvae's own, and would be lost: choose another --out"
        )
