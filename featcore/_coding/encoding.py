"""`encode`: coding an array on threads, with any coder."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from featcore._base import InputError, thread_count, threaded_map, warn_of
from featcore._coding.advice import empty_message, nearly_empty, slow_message, spread_sample, unfinished_message
from featcore._coding.atoms import typical_norm
from featcore._coding.batches import collect_codes, to_csr
from featcore._coding.coder import Coder, check_coder
from featcore._coding.gram_limit import LEAST_LIMIT, gram_fits, limiting_gram
from featcore._coding.prepared import PreparedCoder
from featcore._engine import ArrayRows, Rows, as_matrix, checked, refuse_masked
from featcore._kernels import CUT_SHORT, CodeBatch

_TASK_ROWS = 4_096


def encode(
    X: ArrayLike, atoms: ArrayLike, coder: Coder, *, mask: ArrayLike | None = None, n_jobs: int | None = None
) -> sparse.csr_array:
    """Find a sparse code for each row, so that ``X ≈ codes @ atoms``.

    Parameters
    ----------
    X : (n_samples, n_features)
        Computed in float32 where that holds its type exactly, and otherwise in float64.
    atoms : (n_components, n_features)
        They need not have unit norm, nor be independent.
    coder
        `OMP`, `Lasso`, `MP`, `Lp`, `SoftThreshold`, or any other `Coder`.
    mask : (n_samples, n_features) or (n_features,)
        True where a value was observed. A row is coded as if its other columns did not exist.
    n_jobs
        Threads; all cores by default. The codes do not depend on it.

    Returns
    -------
    codes : scipy.sparse.csr_array, (n_samples, n_components)
    """
    check_coder(coder)
    refuse_masked(X, "X", coder._takes_any_atoms)
    rows, dictionary = ArrayRows.of(X, mask), as_matrix(atoms, "atoms")
    if len(dictionary) == 0 or dictionary.shape[1] != rows.shape[1]:
        raise InputError(
            f"atoms must have the shape (n_components, {rows.shape[1]}), one atom a row as wide as X, "
            f"not {dictionary.shape}"
        )
    prepared = prepare_for(rows, checked(dictionary, rows.dtype, "atoms", 0), coder)
    # Without a Gram matrix, each step of a row costs as much as making two of that matrix's rows.
    is_brief = 2 * rows.shape[0] * prepared.usual_nonzeros < len(dictionary) and rows.shape[0] < 1_024
    with limiting_gram(LEAST_LIMIT if is_brief and gram_fits(len(dictionary), rows.dtype) else None):
        return encode_rows(rows, prepared, n_jobs)


def encode_rows(rows: Rows, prepared: PreparedCoder, n_jobs: int | None) -> sparse.csr_array:
    """Code all rows on threads, and warn if the codes look wrong."""
    warn_of([slow_message(prepared.coder, len(prepared.atoms), rows)])
    starts = range(0, max(rows.shape[0], 1), _TASK_ROWS)

    def code(start: int) -> CodeBatch:
        return prepared.code(rows.read(start, start + _TASK_ROWS), rows.has_missing)

    found = collect_codes(threaded_map(code, starts, thread_count(n_jobs, len(starts))), rows.shape[0])
    messages = [unfinished_message(prepared.coder, int((found.status == CUT_SHORT).sum()))]
    if nearly_empty(np.count_nonzero(np.diff(found.indptr)), rows.shape[0]):
        messages.append(empty_message(prepared, spread_sample(rows), rows.has_missing))
    warn_of(messages)
    return to_csr(found, len(prepared.atoms))


def prepare_for(rows: Rows, atoms: np.ndarray, coder: Coder) -> PreparedCoder:
    """Prepare a coder, with every default settled. If one depends on the values, it reads a sample of the rows."""
    coder = coder._with_defaults(rows.shape[1])
    if coder._open_arguments:
        coder = replace(coder, **coder._choose_arguments(spread_sample(rows), typical_norm(atoms)))
    return PreparedCoder(atoms, coder)
