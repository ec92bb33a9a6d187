"""Writes the table of runs, the page of claims and the figures."""

from collections.abc import Callable, Sequence
from pathlib import Path

from chainer_acvae import figures
from chainer_acvae.core import AcvaeError
from chainer_acvae.core.storage import write_atomically
from chainer_acvae.reporting import own_runs, page, pictures, results
from chainer_acvae.sweeps.grid import PAPERS, read_grid


def write_report(
    folders: Sequence[Path], out: Path, say: Callable[[str], object]
) -> tuple[list[Path], int]:
    """Gives the pages and the number of runs."""
    found = results.collect(folders, say)
    if not found:
        raise AcvaeError(f"no finished run and no runs.csv in {', '.join(map(str, folders))}")
    planned = {results.identity(job.config) for paper in PAPERS for job in read_grid(paper)}
    own = []
    for run in found:  # a paper's page counts each of its runs once
        if (identity := results.identity(run.config.replace(engine="fused"))) in planned:
            planned.remove(identity)
        else:
            own.append(run)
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
