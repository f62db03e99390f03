"""Finding the subspaces that rows crowd around, which are what groups of atoms should span.

Learning readily settles where a group holds parts of two subspaces, and no small move mends that. Rows here have unit
norm, and a row's *fit* is the share of its energy in the one subspace that holds most of it.
"""

import numpy as np

_NEAR_ROWS, _PEERS = 512, 8
"""A subspace is fitted to so many rows for each of its directions, from among so many that are near its seed."""

_ROUNDS = 5
_SHARPNESS = 6
"""A fit counts to this power, since the rows that lie almost in one subspace say the most."""


def directions_of(rows: np.ndarray, count: int) -> np.ndarray:
    """Return up to so many leading directions, as far as the rows have any."""
    is_tall = len(rows) >= rows.shape[1]
    energies, vectors = np.linalg.eigh(rows.T @ rows if is_tall else rows @ rows.T)
    kept = np.flatnonzero(energies > 1e-12 * energies.max(initial=0))[::-1][:count]
    return vectors[:, kept].T if is_tall else vectors[:, kept].T @ rows / np.sqrt(energies[kept, None])


def fits_in(unit: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return np.square(unit @ basis.T).sum(axis=1)


def worth(fits: np.ndarray, otherwise: np.ndarray) -> float:
    """Measure what a subspace with these fits adds to others, whose best fits are ``otherwise``."""
    return float(np.maximum(fits**_SHARPNESS - otherwise**_SHARPNESS, 0).sum())


def around(seed: np.ndarray, unit: np.ndarray, size: int) -> np.ndarray:
    """Return an orthonormal basis near a seed: fit the closest rows, take those closest to the fit, and repeat."""
    near = unit[np.argsort(-np.abs(unit @ seed), kind="stable")[: max(_NEAR_ROWS, 4 * _PEERS * size)]]
    basis = directions_of(near[: _PEERS // 2 * size], size)
    for _ in range(_ROUNDS):
        basis = directions_of(near[np.argsort(-fits_in(near, basis), kind="stable")[: _PEERS * size]], size)
    return basis


def most_needed(unit: np.ndarray, fits: np.ndarray, size: int, n_tries: int) -> np.ndarray:
    """Return the basis that adds most to the present fits, of those around some rows that fit badly."""
    worst = np.argsort(fits, kind="stable")  # the very worst are often outliers
    bases = [around(unit[row], unit, size) for row in worst[(np.linspace(0.02, 0.5, n_tries) * len(unit)).astype(int)]]
    return max(bases, key=lambda basis: worth(fits_in(unit, basis), fits))


def exchanges(
    unit: np.ndarray, bases: list[np.ndarray], sizes: dict[int, int], factor: float, n_tries: int
) -> dict[int, np.ndarray]:
    """Propose new bases for the subspaces that add least, where another would add ``1/factor`` times as much.

    ``sizes`` has the places in ``bases`` of those that may change, and their dimensions.
    """
    fits, new = np.array([fits_in(unit, basis) for basis in bases], np.float32), dict[int, np.ndarray]()
    second, first = np.partition(fits, -2, axis=0)[-2:]
    losses = np.bincount(fits.argmax(axis=0), first**_SHARPNESS - second**_SHARPNESS, len(bases))
    for place in sorted(sizes, key=losses.__getitem__)[: min(len(bases) // 8 + 2, 32)]:
        own, fits[place] = fits[place].copy(), 0
        others = fits.max(axis=0)
        basis = most_needed(unit, others, sizes[place], n_tries)
        is_better = factor * worth(found := fits_in(unit, basis), others) > worth(own, others)
        fits[place] = found if is_better else own
        new |= {place: basis} if is_better else {}
    return new
