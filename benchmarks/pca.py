"""PCA of 400,000 × 256 on one thread: in memory, and from Zarr."""

from functools import partial
from pathlib import Path

import numpy as np
import zarr
from distributed import Client
from sklearn.decomposition import PCA, IncrementalPCA

import featcore as fc
import featpipe
from benchmarks.common import Folders, best_of, headlines, patches, stored, table, timed
from featpipe._cluster import cluster


def _from_zarr(source: Path, client: Client) -> tuple[float, np.ndarray]:
    settings = featpipe.Settings(source=source, output=source.with_name("out"), codes=False, learner={"method": "pca"})
    seconds = featpipe.run(settings, client, fresh=True)["seconds"]["learning"]
    return seconds, fc.load(settings.output).extras["explained_variance"]


def _incremental(source: Path) -> np.ndarray:
    array, pca = zarr.open_array(source, mode="r"), IncrementalPCA()
    for start in range(0, array.shape[0], array.chunks[0]):
        pca.partial_fit(array[start : start + array.chunks[0]])
    return pca.explained_variance_


def run(folders: Folders) -> bool:
    X = patches(folders.photos, (16, 16))[0]
    exact = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    ours = partial(timed, lambda: fc.PCA(n_jobs=1).fit(X).explained_variance_)
    theirs = partial(timed, lambda: PCA(svd_solver="covariance_eigh").fit(X).explained_variance_)
    found = {"in memory": best_of(15, {"featcore": ours, "scikit-learn": theirs})}
    with stored(X) as source, cluster(workers=1) as workers:
        ours, theirs = partial(_from_zarr, source, workers.client), partial(timed, partial(_incremental, source))
        found["from Zarr"] = best_of(4, {"featcore": ours, "IncrementalPCA": theirs})
    row, right = table("PCA", "Rows", "Tool", "Seconds", "Relative error", "Of the least variance", "Ratio"), True
    for where, tools in found.items():
        for name, (seconds, variances) in tools.items():
            error, ratio = np.abs(variances[:-1] / exact[:-1] - 1).max(), seconds / tools["featcore"][0]
            least = abs(variances[-1] / exact[-1] - 1)  # all but null, since the patches have no mean
            row(where, name, f"{seconds:.2f}", f"{error:.0e}", f"{least:.0e}", f"{ratio:.2f}×")
            if name == "featcore":
                right &= error < 1e-5 and least < 1e-3
            else:
                headlines.append((f"PCA {where}, 400,000×256", name, ratio))
    return right
