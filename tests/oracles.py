"""Slow, plain versions of the coders, straight from their definitions, and seeded data for them."""

import numpy as np
from scipy.optimize import nnls


def unit(rows):
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1)


def problem(seed, n_rows=40, n_features=12, n_atoms=37, dtype=np.float64):
    """Rows, and atoms of uneven lengths."""
    r = np.random.default_rng(seed)
    atoms = unit(r.normal(size=(n_atoms, n_features))) * r.uniform(0.5, 2, (n_atoms, 1))
    return r.normal(size=(n_rows, n_features)).astype(dtype), atoms.astype(dtype)


def planted(seed, n_rows=1500, n_features=20, n_atoms=50, n_nonzero=3, snr=None):
    """The experiment of Aharon, Elad and Bruckstein (2006): rows, and the atoms that made them."""
    r = np.random.default_rng(seed)
    atoms = unit(r.uniform(-1, 1, (n_atoms, n_features)))
    chosen = np.argsort(r.random((n_rows, n_atoms)), axis=1)[:, :n_nonzero]
    rows = np.einsum("ij,ijk->ik", r.uniform(-1, 1, chosen.shape), atoms[chosen])
    if snr is not None:
        noise = r.normal(size=rows.shape)
        rows += noise * np.linalg.norm(rows) / np.linalg.norm(noise) * 10 ** (-snr / 20)
    return rows, atoms


def n_found(true_atoms, learned):
    return int((np.abs(true_atoms @ unit(learned).T).max(axis=1) > 0.99).sum())


def mp(x, atoms, n_nonzero=np.inf, tol=-1.0):
    z, residual, steps = np.zeros(len(atoms)), x.copy(), 0
    while steps < n_nonzero and residual @ residual > tol:
        j = np.argmax(np.abs(unit(atoms) @ residual))
        amount = atoms[j] @ residual / (atoms[j] @ atoms[j])
        z[j] += amount
        residual -= amount * atoms[j]
        steps += 1
    return z


def omp(x, atoms, n_nonzero=np.inf, tol=-1.0, penalty=0.0, positive=False, selection="correlation"):
    def refit(support):
        z = np.zeros(len(atoms))
        z[support] = nnls(atoms[support].T, x)[0] if positive else np.linalg.lstsq(atoms[support].T, x)[0]
        return z

    def error(z):
        return np.sum((x - z @ atoms) ** 2)

    z = np.zeros(len(atoms))
    while np.count_nonzero(z) < n_nonzero and error(z) > max(tol, 1e-20):
        support, correlations = list(np.flatnonzero(z)), unit(atoms) @ (x - z @ atoms)
        if selection == "residual":
            j = np.argmin([np.inf if j in support else error(refit([*support, j])) for j in range(len(atoms))])
        else:
            j = np.argmax(correlations if positive else np.abs(correlations))
        new = refit([*support, j])
        if (error(z) - error(new)) / 2 < max(penalty, 1e-14):
            break
        z = new
    return z


def lasso(X, atoms, alpha, l2=0.0, positive=False, sweeps=3000):
    """Cyclic coordinate descent, on all rows at once."""
    Z, residuals = np.zeros((len(X), len(atoms))), X.copy()
    for _ in range(sweeps):
        for j, atom in enumerate(atoms):
            c = residuals @ atom + Z[:, j] * (atom @ atom)
            new = np.maximum(c - alpha, 0) - (0 if positive else np.maximum(-c - alpha, 0))
            new /= atom @ atom + l2
            residuals -= np.outer(new - Z[:, j], atom)
            Z[:, j] = new
    return Z


def lasso_objective(X, atoms, Z, alpha):
    X, atoms, Z = (np.asarray(a, np.float64) for a in (X, atoms, Z))
    return 0.5 * np.sum((X - Z @ atoms) ** 2, axis=1) + alpha * np.abs(Z).sum(axis=1)


def lasso_violation(X, atoms, Z, alpha, l2=0.0, positive=False):
    """By how much the codes miss the optimality conditions."""
    X, atoms, Z = (np.asarray(a, np.float64) for a in (X, atoms, Z))
    c = (X - Z @ atoms) @ atoms.T - l2 * Z
    outside = np.maximum((c if positive else np.abs(c)) - alpha, 0)
    return np.where(Z != 0, np.abs(c - alpha * np.sign(Z)), outside).max(initial=0)
