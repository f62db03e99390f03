"""Tens of thousands of atoms over distilgpt2's activations, on one thread.

The unit is a product: one row's share of ``X @ D.T`` in float32, timed before and after each piece of work.
"""

import multiprocessing
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import featcore as fc
from benchmarks.common import Folders, headlines, peak_mib, squared_errors, table, timed
from benchmarks.gpt2 import activations

T = TypeVar("T")

NONZEROS, ROUNDS, USUAL_ATOMS = 32, 6, 24_576
IN_ROUNDS = fc.OMP(NONZEROS, rounds=ROUNDS)
_ROWS, _CHECKED_ROWS = 2_048, 16


def _product(n_atoms: int) -> float:
    """Seconds for a row."""
    (X, atoms), out = np.split(np.ones((1_024 + n_atoms, 768), np.float32), [1_024]), np.ones((1_024, n_atoms), "f4")
    return float(np.median([timed(partial(np.matmul, X, atoms.T, out=out))[0] for _ in range(3)])) / len(X)


def _in_products(work: Callable[[], T], n_rows: int, n_atoms: int, turns: int = 1) -> tuple[float, float, T]:
    """The median products and seconds for a row, and the result."""
    units, times = [_product(n_atoms)], []
    for _ in range(turns):
        seconds, result = timed(work)
        times.append(seconds / n_rows)
        units.append(_product(n_atoms))
    return float(np.median(2 * np.array(times) / np.add(units[1:], units[:-1]))), float(np.median(times)), result


def _held_out(texts: Path | None) -> np.ndarray:
    return np.random.default_rng(0).permutation(activations(texts)[1])[:_ROWS]


@cache
def _atoms(texts: Path | None, n_atoms: int) -> np.ndarray:
    settings: dict[str, Any] = {"coder": IN_ROUNDS, "max_epochs": 0.5, "validation_fraction": 0.01, "random_state": 0}
    return fc.DictionaryLearning(n_atoms, **settings).fit(activations(texts)[0]).components_


def _left(X: np.ndarray, atoms: np.ndarray, codes: object) -> float:
    return float(squared_errors(X, atoms, codes).sum() / np.square(X, dtype=np.float64).sum())


def _by_definition(x: np.ndarray, atoms: np.ndarray) -> float:
    """OMP's squared error, in float64."""
    chosen, left = [], x.astype(np.float64)
    for _ in range(NONZEROS):
        chosen.append(int(np.abs(atoms @ left).argmax()))
        left = x - np.linalg.lstsq(atoms[chosen].T, x.astype(np.float64))[0] @ atoms[chosen]
    return float(left @ left)


def _peak_in_rounds(rows: np.ndarray, file: Path) -> float:
    fc.encode(rows, np.load(file), IN_ROUNDS, n_jobs=1)
    return peak_mib()


def _exact(X: np.ndarray, atoms: np.ndarray, row: Callable[..., None]) -> tuple[bool, float]:
    encode = fc.OMP(NONZEROS).prepare(atoms)
    encode(X)
    products, seconds, codes = _in_products(partial(encode, X), len(X), len(atoms), 5)
    wanted = [_by_definition(x, precise) for precise in [atoms.astype(np.float64)] for x in X[:_CHECKED_ROWS]]
    right = np.allclose(squared_errors(X[:_CHECKED_ROWS], atoms, codes[:_CHECKED_ROWS]), wanted, 1e-4, 1e-4)
    row("exact", f"{len(atoms):,}", f"{products:.1f}", f"{1e3 * seconds:.2f}", "right" if right else "WRONG", "")
    return right, _left(X, atoms, codes)


def _rounds(X: np.ndarray, atoms: np.ndarray, exact: float, row: Callable[..., None]) -> bool:
    encode = IN_ROUNDS.prepare(atoms)
    encode(X)
    products, seconds, codes = _in_products(partial(encode, X), len(X), len(atoms), 3)
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1) as pool:
        np.save(file := Path(folder, "atoms.npy"), atoms)
        peak = pool.apply(_peak_in_rounds, [X, file])
    excess = _left(X, atoms, codes) / exact - 1
    row("in rounds", f"{len(atoms):,}", f"{products:.1f}", f"{1e3 * seconds:.2f}", f"{excess:+.1%}", f"{peak:.0f}")
    return excess < 0.02 and peak < 1_024


def coding(texts: Path | None) -> bool:
    row = table("Coding", "OMP", "Atoms", "Products", "ms a row", "Error against exact OMP", "Peak MiB")
    X, right = _held_out(texts), True
    for n_atoms in (6_144, 12_288, USUAL_ATOMS):
        is_right, left = _exact(X, _atoms(texts, n_atoms), row)
        right &= is_right
    right &= _rounds(X, _atoms(texts, USUAL_ATOMS), left, row)
    X, atoms = X[:1_000], _atoms(texts, 65_536)  # exact OMP has no Gram matrix here
    right &= _rounds(X, atoms, _left(X, atoms, fc.encode(X, atoms, fc.OMP(NONZEROS))), row)
    model = fc.Model(_atoms(texts, 6_144), fc.OMP(NONZEROS))
    first, *later = (timed(partial(model.encode, X[at : at + 1]))[0] for at in range(101))
    print(f"\n`Model.encode` of one row, 6,144 atoms: {first:.2f} s at first, then {1e3 * np.median(later):.1f} ms")
    return right


def learning(texts: Path | None) -> bool:
    X, test = activations(texts)[0], _held_out(texts)
    row = table("One pass, all included", "Learner", "Rows", "Products", "Seconds", "Error", "Of data rows as atoms")
    estimator = fc.DictionaryLearning(USUAL_ATOMS, coder=IN_ROUNDS, max_epochs=1, random_state=0, n_jobs=1)
    products, seconds, _ = _in_products(partial(estimator.fit, X), 1, USUAL_ATOMS)
    n_rows, untrained = estimator.history_["rows"][-1], np.random.default_rng(0).permutation(X)[:USUAL_ATOMS]
    left = [_left(test, atoms, fc.encode(test, atoms, IN_ROUNDS)) for atoms in (estimator.components_, untrained)]
    cells = f"{n_rows:,.0f}", f"{products / n_rows:.1f}", f"{seconds:.0f}", f"{left[0]:.4f}", f"{left[1]:.4f}"
    row(f"{USUAL_ATOMS:,} atoms", *cells)
    return left[0] < left[1]


def autoencoders(texts: Path | None, saelens: Path | None) -> bool:
    X, test, right = activations(texts)[0], _held_out(texts), True
    columns = "Units", "Rows", "Products", "µs a row", "Error", "SAELens's step, at 256 and 4,096 rows"
    row = table("A top-k autoencoder: one pass, all included", *columns)
    for n_units in (3_072, 12_288):
        estimator = fc.SparseAutoencoder(n_units, penalty="topk", k=NONZEROS, max_epochs=1, random_state=0, n_jobs=1)
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(X[:512])  # which loads the kernels
            products, seconds, _ = _in_products(partial(estimator.fit, X), 1, n_units)
        n_rows, left = estimator.history_["rows"][-1], -estimator.score(test) / np.square(test).sum(axis=1).mean()
        ratios = [each * n_rows / seconds for each in _saelens(saelens, X, n_units)] if saelens else []
        if ratios:
            headlines.append((f"Top-k autoencoder, 768×{n_units}", "SAELens", min(ratios)))
        cells = f"{n_rows:,.0f}", f"{products / n_rows:.1f}", f"{1e6 * seconds / n_rows:.0f}", f"{left:.4f}"
        row(f"{n_units:,}", *cells, " and ".join(f"{ratio:.1f}×" for ratio in ratios))
        right &= left < 0.25
    return right


def _saelens(python: Path, X: np.ndarray, n_units: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "rows.npy"), X[:16_384])
        command: list[Any] = [
            python,
            "-P",
            Path(__file__).with_name("saelens_step.py"),
            file,
            str(n_units),
            str(NONZEROS),
        ]
        return [float(word) for word in subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()]


def run(folders: Folders) -> bool:
    return coding(folders.texts) & learning(folders.texts) & autoencoders(folders.texts, folders.saelens)
