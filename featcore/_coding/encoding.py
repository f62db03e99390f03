"""`encode`: coding an array where it is, with any coder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from featcore._base import InputError, serial_blas, thread_count, threaded_map, warn_of
from featcore._coding.advice import empty_message, nearly_empty, slow_message, spread_sample, unfinished_message
from featcore._coding.atoms import typical_norm
from featcore._coding.batches import collect_codes, take_rows, to_csr
from featcore._coding.coder import Coder, check_coder
from featcore._coding.gram_limit import LEAST_LIMIT, gram_fits, limiting_gram
from featcore._coding.prepared import PreparedCoder
from featcore._coding.row_groups import RowGroups, in_whole_groups
from featcore._engine import CheckedRows, ChunkMap, GivenRows, Rows, as_matrix, checked, refuse_masked, rows_of
from featcore._kernels import CUT_SHORT, CodeBatch
from featcore._torch import NATIVE, batch_rows, wanted_device

TASK_ROWS = 4_096

View = Callable[[Rows], Rows]
"""Gives raw rows as a coder is to see them."""


def encode(
    X: ArrayLike,
    atoms: ArrayLike,
    coder: Coder,
    *,
    mask: ArrayLike | None = None,
    n_jobs: int | None = None,
    lazy: bool = False,
    device: str = "cpu",
    row_groups: ArrayLike | None = None,
) -> Any:
    """Compute a sparse code for each row of ``X``, so that ``X ≈ codes @ atoms``.

    Parameters
    ----------
    X : (n_samples, n_features)
        The data: any array, sparse matrix, tensor or data frame. It is read in blocks, and a Dask collection is encoded
        on the current Dask client. The computation is in float32 if that represents the dtype of ``X`` exactly, and
        otherwise in float64.
    atoms : (n_components, n_features)
        The dictionary. The atoms need not have unit norm or be linearly independent.
    coder
        The method: an instance of `OMP`, `Lasso`, `GroupLasso`, `MP`, `Lp`, `SoftThreshold` or another `Coder`.
    mask : (n_samples, n_features) or (n_features,)
        True where a value was observed. Each sample is encoded from its observed features alone.
    n_jobs
        The number of threads; all cores by default. The result does not depend on it.
    lazy
        Compute nothing yet, and return a Dask array with one ``csr_array`` per chunk of rows.
    device
        Where to compute. ``"cpu"`` uses featcore's compiled kernels. ``"cuda"``, ``"cuda:1"`` and ``"mps"`` need
        PyTorch, and ``"torch:cpu"`` runs the PyTorch code on the CPU. It has no effect on coders from other packages,
        or on coders with groups, weights or ``sum_to_one``.
    row_groups : (n_samples,)
        A label for each sample. The m samples with the same label are encoded jointly, and use the same atoms. With
        `OMP` this is simultaneous OMP, in which ``tol`` and ``penalty`` apply to the mean over those samples. With
        `Lasso` it is the multi-task lasso, whose penalty is ``alpha·√m`` times the norm of each atom's m coefficients.
        Unless each label's samples are adjacent, all of ``X`` is read into memory.

    Returns
    -------
    codes : scipy.sparse.csr_array, (n_samples, n_components)
        With ``lazy``, a Dask array of that shape.
    """
    check_coder(coder)
    refuse_masked(X, "X", coder._takes_any_atoms)
    rows, dictionary = rows_of(X, mask), as_matrix(atoms, "atoms")
    if len(dictionary) == 0 or dictionary.shape[1] != rows.shape[1]:
        raise InputError(
            f"atoms must have the shape (n_components, {rows.shape[1]}), one atom a row as wide as X, "
            f"not {dictionary.shape}"
        )
    prepared = prepare_for(rows, checked(dictionary, rows.dtype, "atoms", 0), coder)
    # Without a Gram matrix, each step of a row costs as much as making two of that matrix's rows.
    is_brief = not lazy and 2 * rows.shape[0] * prepared.usual_nonzeros < len(dictionary) and rows.shape[0] < 1_024
    limit = LEAST_LIMIT if is_brief and gram_fits(len(dictionary), rows.dtype) else None
    with rows.working_on(device, lazy), limiting_gram(limit):
        if row_groups is not None:
            return encode_row_groups(rows, _unchanged, prepared, row_groups, n_jobs, lazy)
        if lazy:
            return encode_lazily(rows, _unchanged, prepared)
        return encode_rows(rows, _unchanged, prepared, n_jobs)


def _task_rows(n_features: int) -> int:
    """Return the rows that are coded at once. On a device it is a multiple of the usual."""
    if wanted_device() == NATIVE:
        return TASK_ROWS
    return TASK_ROWS << max((batch_rows(n_features) // TASK_ROWS).bit_length() - 1, 0)


def encode_rows(raw: GivenRows, view: View, prepared: PreparedCoder, n_jobs: int | None) -> sparse.csr_array:
    """Code all rows where they are, as the ``view`` gives them, and warn if the codes look wrong."""
    warn_of([slow_message(prepared.coder, len(prepared.atoms), rows := view(raw))])
    coder = RowCoder(view, prepared, raw.has_missing)
    found = collect_codes(raw.map(coder.code, _task_rows(raw.shape[1]), n_jobs), rows.shape[0])
    return _with_warnings(found, prepared, rows)


def encode_row_groups(
    raw: GivenRows, view: View, prepared: PreparedCoder, labels: Any, n_jobs: int | None, lazy: bool
) -> sparse.csr_array:
    """Code rows in this process, so that those of one label share their atoms."""
    prepared.coder._check_row_groups()
    if lazy:
        raise InputError("row_groups cannot be used with lazy=True, since a group may span several chunks")
    groups, rows = RowGroups.of(labels, raw.shape[0]), view(raw)
    with serial_blas():
        ordered = rows if groups.order is None else CheckedRows(rows.read(0, rows.shape[0])[groups.order])

    def code(part: tuple[slice, np.ndarray]) -> CodeBatch:
        with serial_blas():
            return prepared.code(ordered.read(part[0].start, part[0].stop), rows.has_missing, part[1])

    parts = in_whole_groups(groups.starts, TASK_ROWS)
    found = collect_codes(threaded_map(code, parts, thread_count(n_jobs, len(parts))), rows.shape[0])
    return _with_warnings(found if groups.order is None else take_rows(found, np.argsort(groups.order)), prepared, rows)


def _with_warnings(found: CodeBatch, prepared: PreparedCoder, rows: Rows) -> sparse.csr_array:
    messages = [unfinished_message(prepared.coder, int((found.status == CUT_SHORT).sum()))]
    if nearly_empty(np.count_nonzero(np.diff(found.indptr)), rows.shape[0]):
        messages.append(empty_message(prepared, spread_sample(rows), rows.has_missing))
    warn_of(messages)
    return to_csr(found, len(prepared.atoms))


def encode_lazily(raw: GivenRows, view: View, prepared: PreparedCoder, as_sparse: bool = True) -> Any:
    """Return a Dask array of codes, with a chunk for each chunk of rows."""
    warn_of([slow_message(prepared.coder, len(prepared.atoms), view(raw))])
    coder = RowCoder(view, prepared, raw.has_missing)
    function = coder.to_sparse if as_sparse else coder.to_dense
    return raw.map_lazily(ChunkMap(function, len(prepared.atoms), raw.dtype, as_sparse))


@dataclass(frozen=True)
class RowCoder:
    """Codes raw rows that have been read and checked."""

    view: View
    prepared: PreparedCoder
    has_missing: bool

    def code(self, raw: np.ndarray) -> CodeBatch:
        rows = self.view(CheckedRows(raw, self.has_missing))
        return self.prepared.code(rows.read(0, len(raw)), rows.has_missing)

    def to_sparse(self, raw: np.ndarray) -> sparse.csr_array:
        size = _task_rows(raw.shape[1])
        parts = (self.code(raw[start : start + size]) for start in range(0, max(len(raw), 1), size))
        return to_csr(collect_codes(parts, len(raw)), len(self.prepared.atoms)).astype(raw.dtype, copy=False)

    def to_dense(self, raw: np.ndarray) -> np.ndarray:
        return self.to_sparse(raw).toarray()


def _unchanged(rows: Rows) -> Rows:
    return rows


def prepare_for(rows: Rows, atoms: np.ndarray, coder: Coder) -> PreparedCoder:
    """Prepare a coder, with every default settled. If one depends on the values, it reads a sample of the rows."""
    coder = coder._with_defaults(rows.shape[1])
    if coder._open_arguments:
        coder = replace(coder, **coder._choose_arguments(spread_sample(rows), typical_norm(atoms)))
    return PreparedCoder(atoms, coder)
