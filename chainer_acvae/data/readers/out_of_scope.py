"""Sparse and single-cell formats, which are recognised only to say what to do instead."""

import contextlib
import zipfile
from pathlib import Path

import h5py

from chainer_acvae.core import AcvaeError

MATRIX_MARKET, SPARSE = "a sparse matrix (Matrix Market)", "a sparse matrix"
BY_SUFFIX = {
    ".mtx": MATRIX_MARKET,
    **dict.fromkeys((".svm", ".libsvm", ".svmlight"), f"{SPARSE} (LIBSVM's)"),
    ".h5ad": "an AnnData file",
    ".h5mu": "a MuData file",
    ".zarr": "a Zarr store",
    ".loom": "a Loom file",
    ".h5seurat": "a Seurat file",
    **dict.fromkeys((".rds", ".rda", ".rdata"), "an R object"),
}


def refuse(path: Path) -> None:
    if what := _described(path):
        raise AcvaeError(
            f"{path} is {what}. Sparse and single-cell formats, and count likelihoods, are out of "
            "scope: normalise counts, take logarithms, and save the most variable features or "
            "principal components as a dense .csv, .parquet or .npz. For raw counts, use scVI"
        )


def _described(path: Path) -> str | None:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.is_dir():
        has_matrix = any(path.glob("*.mtx*")) and not any(path.glob("*ubyte*"))
        return f"a folder with {MATRIX_MARKET}" if has_matrix else BY_SUFFIX.get(suffix)
    if suffix in BY_SUFFIX:
        return BY_SUFFIX[suffix]
    with contextlib.suppress(OSError, zipfile.BadZipFile):  # the file's own reader will say
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                names = set(archive.namelist())
            is_scipys = {"format.npy", "data.npy"} <= names and not names & {"x.npy", "X.npy"}
            return f"{SPARSE} (SciPy's)" if is_scipys else None
        if suffix in (".h5", ".hdf5"):
            with h5py.File(path, "r") as file:
                is_dense = any(isinstance(file.get(x), h5py.Dataset) for x in "xX")
                groups = [item for item in file.values() if isinstance(item, h5py.Group)]
                return SPARSE if not is_dense and any("indptr" in g for g in groups) else None
        with path.open("rb") as text:
            return MATRIX_MARKET if text.read(14) == b"%%MatrixMarket" else None
    return None
