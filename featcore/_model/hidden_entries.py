"""Scoring a model by how well it predicts entries that were hidden from it.

The error of a reconstruction falls with every further atom or non-zero. This error rises again once they fit noise.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from featcore._base import InputError, check_number, serial_blas
from featcore._coding import TASK_ROWS, PreparedCoder, SoftThreshold, to_csr
from featcore._engine import generator
from featcore._model.contrast import ChannelNormalization
from featcore._model.known_rows import rows_by_name
from featcore._model.loading import as_model
from featcore._model.model import Model, reused_coder

HIDDEN_SHARE = 0.15

_FILLING_ROUNDS = 10


def hidden_score(
    estimator: Any, X: ArrayLike, y: object = None, *, share: float = HIDDEN_SHARE, n_jobs: int | None = None
) -> float:
    """Return minus the error with which a model predicts hidden entries of each row from the rest.

    Unlike ``score``, it does not always favour the largest model. It is a scorer for scikit-learn:
    ``GridSearchCV(estimator, grid, scoring=featcore.hidden_score)``.

    The error is a share of those entries' variance: 0 is perfect, and −1 no better than each feature's mean. Entries
    are hidden after the model's preprocessing, so compare only models that whiten alike. Every call hides the same.

    Parameters
    ----------
    estimator
        A fitted estimator or `Pipeline`, a `Model`, or its path.
    X : (n_samples, n_features)
        Raw rows that it did not train on. ``y`` is ignored.
    share
        Of each row's entries that are hidden. At least one is, and at least one is not.
    n_jobs
        Threads; all cores by default.
    """
    check_number("share", share, zero=False)
    if share >= 1:
        raise InputError(f"share must be below 1, not {share!r}")
    model = as_model(estimator)
    rows = rows_by_name(X, None, model.columns)
    job = partial(hidden_errors, model, reused_coder(model, rows), share=share)
    error, energy = np.hstack([np.zeros((2, 1)), *rows.map(job, TASK_ROWS, n_jobs)]).sum(axis=1)
    if not energy:
        raise InputError("there is nothing to predict: the rows are all the same")
    return float(-error / energy)


def hidden_errors(model: Model, coder: PreparedCoder, raw: np.ndarray, share: float = HIDDEN_SHARE) -> np.ndarray:
    """Return each row's squared error on its hidden entries, and that of the features' means: (2, n_rows)."""
    contrast = model.preprocessing.contrast
    n_means = getattr(contrast, "channels", 1) if contrast and contrast.remove_mean else 0
    with serial_blas():
        rows = model.preprocessing.apply(raw)
        check_hideable(width := rows.shape[1])
        n_means = n_means if width == raw.shape[1] else 0  # a whitening that drops directions drops those first
        count = min(max(round(share * width), 2 * n_means, 1), width - 1)
        hidden = generator(0, "hidden").permuted(np.broadcast_to(np.arange(width) < count, rows.shape), axis=1)
        missed = rows - _predicted(coder, np.where(hidden, np.nan, rows))
    spread = rows - np.nansum(rows, axis=0, dtype=np.float64) / np.maximum((~np.isnan(rows)).sum(axis=0), 1)
    errors = [np.where(hidden, each, np.nan) for each in (missed, spread)]
    if n_means:  # a channel sums to zero, which gives away the mean of its hidden entries
        errors = list(map(ChannelNormalization(True, None, n_means).apply, errors))
    return np.array([np.nansum(np.square(each, dtype=np.float64), axis=1) for each in errors])


def check_hideable(n_features: int) -> None:
    if n_features < 2:
        raise InputError("entries cannot be hidden in rows of a single feature")


def _predicted(prepared: PreparedCoder, rows: np.ndarray) -> np.ndarray:
    """Reconstruct rows from their entries that are not NaN."""

    def reconstructed(given: np.ndarray, has_missing: bool) -> np.ndarray:
        return prepared.coder._decode(to_csr(prepared.code(given, has_missing), len(prepared.atoms)), prepared.atoms)

    if prepared.coder._takes_any_atoms and not isinstance(prepared.coder, SoftThreshold):
        return reconstructed(rows, True)
    # A projection or a network needs whole rows. The gaps start at zero, and take its own prediction in turn.
    filled = np.nan_to_num(rows)
    for _ in range(_FILLING_ROUNDS):
        np.copyto(filled, reconstructed(filled, False), casting="same_kind", where=np.isnan(rows))
    return filled
