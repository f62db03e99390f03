"""First dictionaries."""

import math

import numpy as np

from featcore._engine import generator


def from_rows(rows: np.ndarray, n_atoms: int, seed: int, attempt: int = 0) -> np.ndarray:
    """Take as atoms some of the rows that are not blank, and noise if there are too few.

    The first ``attempt`` takes the first rows, and each later one others.
    """
    order = generator(seed, "attempt", attempt).permutation(len(rows)) if attempt else np.arange(len(rows))
    atoms, found = np.empty((n_atoms, rows.shape[1])), 0
    for start in range(0, len(rows), 1_024):
        some = np.nan_to_num(rows[order[start : start + 1_024]])
        some = some[some.any(axis=1)][: n_atoms - found]
        atoms[found : found + len(some)] = some
        found += len(some)
        if found == n_atoms:
            return atoms
    atoms[found:] = generator(seed, "start").standard_normal(atoms.shape)[found:]
    return atoms


def dct(n_atoms: int, n_features: int) -> np.ndarray:
    """Make an overcomplete cosine dictionary: 2-D if the rows could be square patches, else 1-D.

    The first atom is constant, and the others have no mean.
    """
    side = math.isqrt(n_features)
    if side**2 != n_features:
        return cosines(n_atoms, n_features)
    count = math.isqrt(n_atoms - 1) + 1
    waves = cosines(count, side)
    frequencies = np.add.outer(np.arange(count), np.arange(count)).ravel()
    return np.kron(waves, waves)[np.sort(np.argsort(frequencies, kind="stable")[:n_atoms])]


def cosines(count: int, length: int) -> np.ndarray:
    waves = np.cos(np.outer(np.arange(count), np.arange(length)) * np.pi / count)
    if length > 1:
        waves[1:] -= waves[1:].mean(axis=1, keepdims=True)
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)
