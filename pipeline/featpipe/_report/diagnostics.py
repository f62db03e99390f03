"""A close look at a model, on a bounded number of rows. It runs on a worker, and only its findings come back."""

import math
from dataclasses import dataclass, field

import numpy as np

from featcore._coding import (
    LEAST_LIMIT,
    OMP,
    USUAL_ROUNDS,
    Coder,
    GramEncoder,
    PreparedCoder,
    limiting_gram,
    to_csr,
)
from featcore._engine import Rows, generator
from featcore._learners import from_rows
from featcore._model import Model, searches_atoms
from featpipe._report.sample import MOST_VALUES, ReportSample, n_scored
from featpipe._report.shifts import ShiftedCopies
from featpipe._report.unmixing import LostMaterial

_SPECTRUM_SIDE = 1_024
_TYPICAL, _WORST = 9, 3
_MOST_NONZEROS = 32
_MOST_EXACT_ATOMS = 8_192
_BAND_VALUES = 2**18


@dataclass(frozen=True)
class Example:
    row: int
    raw: np.ndarray
    decoded: np.ndarray
    error: float  # as a share of the row's energy


@dataclass(frozen=True)
class Diagnostics:
    n_rows: int  # that the spectrum and the features' variances are from
    spectrum: np.ndarray
    variances: np.ndarray
    mean_share: float  # of the energy that the model has to explain
    sparsities: list[int]
    usual: int  # the place among those of the one that is most like the model's own
    is_comparable: bool  # whether the errors there say how good its atoms are
    errors: dict[str, list[float]]  # at each of them, as a share of the energy: "training", "scored" and "untrained"
    row_errors: np.ndarray  # of the model as it is, each as a share of its row's energy
    examples: list[Example]
    is_signed: bool  # whether any coefficient is negative
    shifted: ShiftedCopies | None
    lost: LostMaterial | None
    nearest: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # for each atom, another one, and
    cosines: np.ndarray = field(default_factory=lambda: np.empty(0))  # how alike they are


def examine(
    model: Model,
    coder: Coder,
    sample: ReportSample,
    validation: Rows | None,
    has_missing: bool,
    mean_nonzeros: float,
    seed: int,
    rows: np.ndarray,
    threads: int,
) -> Diagnostics:
    """Compute the diagnostics on the sample's ``rows``, all but the atoms' neighbours.

    The scored ones come from ``validation``, which is shuffled, if there is one.
    """
    count, numbers, scored = n_scored(model), sample.numbers[sample.is_scored], rows[sample.is_scored]
    others = generator(seed, "report order").permutation(rows[~sample.is_scored])
    if validation:
        numbers = np.arange(min(count, validation.shape[0]))
        scored = validation.read(0, len(numbers))
    n_rows, spectrum, variances, mean_share = _variation(model, rows, seed)

    prepared, trained_on = model.preprocessing.apply(scored), model.preprocessing.apply(others)
    with limiting_gram(LEAST_LIMIT):  # these few rows are not worth a larger matrix
        codes = to_csr(PreparedCoder(model.atoms, coder).code(prepared, has_missing), len(model.atoms))
    decoded = model.decode(codes, like=scored)
    energies = _energies(model.preprocessing.centre(scored))
    missed = _energies(
        model.preprocessing.centre(scored) - model.preprocessing.centre(model.decode(codes), is_normalized=True)
    )
    row_errors = missed / np.where(energies > 0, energies, np.inf)
    order = [at for at in np.argsort(row_errors, kind="stable").tolist() if energies[at] > 0]
    typical = [order[len(order) * (2 * step + 1) // (2 * _TYPICAL)] for step in range(_TYPICAL)] if order else []
    shown = dict.fromkeys(typical + order[-_WORST:])

    sparsities, usual, is_comparable = _sparsities(model.atoms.shape, mean_nonzeros, searches_atoms(coder))
    untrained = from_rows(trained_on[::-1], len(model.atoms), seed)
    learned = _errors(model.atoms, sparsities, [trained_on[:count], prepared], has_missing)
    errors = {"training": learned[0], "scored": learned[1]}
    errors["untrained"] = _errors(untrained, sparsities, [prepared], has_missing)[0]
    return Diagnostics(
        n_rows,
        spectrum,
        variances,
        mean_share,
        sparsities,
        usual,
        is_comparable,
        errors,
        row_errors[energies > 0],
        [Example(int(numbers[at]), scored[at], decoded[at], float(row_errors[at])) for at in shown],
        is_signed := bool((codes.data < 0).any()),
        ShiftedCopies.of(model, is_signed),
        LostMaterial.of(model, prepared, has_missing),
    )


def _energies(rows: np.ndarray) -> np.ndarray:
    bands = np.array_split(rows, rows.size // _BAND_VALUES + 1)
    return np.concatenate([np.nansum(np.square(band, dtype=np.float64), axis=1) for band in bands])


def _variation(model: Model, raw: np.ndarray, seed: int) -> tuple[int, np.ndarray, np.ndarray, float]:
    if raw.shape[1] > _SPECTRUM_SIDE:  # the smaller Gram matrix is then that of the rows
        count = min(_SPECTRUM_SIDE, max(MOST_VALUES // raw.shape[1], 2))
        raw = raw[generator(seed, "spectrum").permutation(len(raw))[:count]]
    rows = model.preprocessing.centre(raw).astype(np.float64)
    energy, observed = _energies(rows).sum(), np.maximum((~np.isnan(rows)).sum(axis=0), 1)
    rows = np.nan_to_num(rows - np.nansum(rows, axis=0) / observed) / math.sqrt(max(len(rows) - 1, 1))
    spectrum = np.linalg.eigvalsh(rows.T @ rows if len(rows) > rows.shape[1] else rows @ rows.T)[::-1]
    variances = np.square(rows).sum(axis=0)
    return len(rows), spectrum, variances, float(1 - variances.sum() * (len(rows) - 1) / energy) if energy else 0.0


def _sparsities(shape: tuple[int, ...], mean_nonzeros: float, is_search: bool) -> tuple[list[int], int, bool]:
    """Choose the sparsities at which atoms are compared, and say whether the usual one does them justice.

    A search's atoms were learned for its own number of non-zeros, though with nearly as many as features any
    dictionary fits. The dense codes of a projection or a network are compared at an eighth of their length.
    """
    dense = max(min(shape[0], shape[1] // 2) if is_search else min(shape) // 2, 1)
    is_dense, most = round(mean_nonzeros) > dense, min(dense, _MOST_NONZEROS)
    usual = min(max(round(min(shape) / 8 if is_dense else mean_nonzeros), 1), most)
    sparsities = sorted({usual, *(1 << power for power in range(most.bit_length()))})
    is_cut_short = mean_nonzeros > max(most + 0.5, min(shape) / 2)
    return sparsities, sparsities.index(usual), not (is_search and is_cut_short)


def _errors(atoms: np.ndarray, sparsities: list[int], sets: list[np.ndarray], has_missing: bool) -> list[list[float]]:
    """Measure, for each set of rows, what OMP leaves of its energy at each sparsity."""
    atoms, rows = atoms.astype(sets[0].dtype), np.concatenate(sets)
    edges, left = np.cumsum([len(each) for each in sets[:-1]], dtype=int), []
    for count in sparsities:
        encoder = (
            PreparedCoder(atoms, OMP(count, rounds=2 * USUAL_ROUNDS))
            if len(atoms) > _MOST_EXACT_ATOMS
            else GramEncoder(atoms, OMP(count), lean=True)
        )
        codes = to_csr(encoder.code(rows, has_missing), len(atoms))
        left.append([part.sum() for part in np.split(_energies(rows - codes @ atoms), edges)])
    return (np.array(left) / [_energies(each).sum() or np.inf for each in sets]).T.tolist()
