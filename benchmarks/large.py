"""Coding against 32,768 atoms of 768 features, whose Gram matrix would take 4 GiB."""

import multiprocessing
from functools import partial
from typing import Any

import numpy as np

import featcore as fc
from benchmarks.common import Folders, peak_mib, squared_errors, table, timed

_ROWS, _PLANTED = 1_024, 16


def _measure(coder: Any) -> tuple[float, float, float, float]:
    r = np.random.default_rng(0)
    atoms = r.standard_normal((32_768, 768), np.float32)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    X = np.array(
        [r.uniform(0.5, 1.5, _PLANTED) @ atoms[r.choice(len(atoms), _PLANTED)] for _ in range(_ROWS)], np.float32
    )
    fc.encode(X[:1], atoms, coder)
    seconds, codes = timed(partial(fc.encode, X, atoms, coder, n_jobs=1))
    peak = peak_mib()
    return 1e3 * seconds / _ROWS, codes.nnz / _ROWS, squared_errors(X, atoms, codes).sum() / np.square(X).sum(), peak


def run(folders: Folders) -> bool:
    row, right = table("A large dictionary", "Coder", "ms a row", "Non-zeros", "Relative error", "Peak MiB"), True
    for coder in (fc.OMP(_PLANTED), fc.Lasso(0.1)):
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # a new process, for a peak of its own
            ms, nonzeros, error, peak = pool.apply(_measure, [coder])
        row(f"`{coder}`", f"{ms:.1f}", f"{nonzeros:.1f}", f"{error:.1g}", f"{peak:.0f}")
        right &= error < 0.02 and peak < 2_048
    return right
