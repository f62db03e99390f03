"""Scoring a model by how well it predicts entries that were hidden from it.

The error of a reconstruction falls with every further atom or non-zero. This error rises again once they fit noise.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from featcore._base import InputError, check_number, serial_blas
from featcore._coding import TASK_ROWS, Coder, PreparedCoder, SoftThreshold, to_csr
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
    """Score a model by how well it predicts hidden entries of each sample from the other entries.

    Unlike `score`, it does not always favour the largest model. It is a scikit-learn scorer: ``GridSearchCV(estimator,
    grid, scoring=featcore.hidden_score)``.

    Entries are hidden before any whitening, so models that whiten differently can be compared. Every call hides the
    same entries.

    Parameters
    ----------
    estimator
        A fitted estimator or `Pipeline`, a `Model`, or its path.
    X : (n_samples, n_features)
        Raw samples that the model was not trained on. ``y`` is ignored.
    share
        The fraction of each sample's entries to hide. At least one is hidden, and at least one is kept.
    n_jobs
        The number of threads; all cores by default.

    Returns
    -------
    The negative squared error, as a fraction of the hidden entries' variance. 0 is perfect, and −1 is no better than
    predicting each feature's mean.
    """
    check_number("share", share, zero=False)
    if share >= 1:
        raise InputError(f"share must be below 1, not {share!r}")
    model = as_model(estimator)
    rows = rows_by_name(X, None, model.columns)
    job = partial(hidden_errors, model, predicting_coder(model, reused_coder(model, rows)), share=share)
    error, energy = np.hstack([np.zeros((2, 1)), *rows.map(job, TASK_ROWS, n_jobs)]).sum(axis=1)
    if not energy:
        raise InputError("there is nothing to predict: the rows are all the same")
    return float(-error / energy)


def predicting_coder(model: Model, own: PreparedCoder) -> PreparedCoder:
    """Return the coder for `hidden_errors`. A whitened model's search goes through its atoms in the input's space.

    Whitening removes what entries say about each other, so they are hidden before it.
    """
    if not (model.preprocessing.mixes_features and searches_atoms(own.coder)):
        return own
    atoms = model.preprocessing.unwhiten(model.atoms) / _scale_of(model)
    return PreparedCoder(atoms.astype(model.atoms.dtype), own.coder)


def hidden_errors(model: Model, coder: PreparedCoder, raw: np.ndarray, share: float = HIDDEN_SHARE) -> np.ndarray:
    """Return each row's squared error on its hidden entries, and that of the features' means: (2, n_rows).

    ``coder`` is the model's `predicting_coder`.
    """
    contrast = model.preprocessing.contrast
    n_means = getattr(contrast, "channels", 1) if contrast and contrast.remove_mean else 0
    with serial_blas():
        rows = model.preprocessing.centre(raw)
        check_hideable(width := rows.shape[1])
        count = min(max(round(share * width), 2 * n_means, 1), width - 1)
        hidden = generator(0, "hidden").permuted(np.broadcast_to(np.arange(width) < count, rows.shape), axis=1)
        missed = rows - _predicted(model, coder, np.where(hidden, np.nan, rows))
    spread = rows - np.nansum(rows, axis=0, dtype=np.float64) / np.maximum((~np.isnan(rows)).sum(axis=0), 1)
    errors = [np.where(hidden, each, np.nan) for each in (missed, spread)]
    if n_means:  # a channel sums to zero, which gives away the mean of its hidden entries
        errors = list(map(ChannelNormalization(True, None, n_means).apply, errors))
    return np.array([np.nansum(np.square(each, dtype=np.float64), axis=1) for each in errors])


def check_hideable(n_features: int) -> None:
    if n_features < 2:
        raise InputError("entries cannot be hidden in rows of a single feature")


def searches_atoms(coder: Coder) -> bool:
    """Say whether a coder fits each row with the atoms, unlike a projection or a network."""
    return coder._takes_any_atoms and not isinstance(coder, SoftThreshold)


def _scale_of(model: Model) -> float:
    """Return the one factor that gives centred rows the energy of whitened ones, for which the coder was set."""
    if (affine := model.preprocessing.affine) is None:
        return 1.0
    return float(np.sqrt(np.square(np.atleast_2d(affine.backward), dtype=np.float64).sum(axis=1).mean()))


def _predicted(model: Model, prepared: PreparedCoder, rows: np.ndarray) -> np.ndarray:
    """Reconstruct centred rows from their entries that are not NaN."""

    def reconstructed(given: np.ndarray, has_missing: bool) -> np.ndarray:
        return prepared.coder._decode(to_csr(prepared.code(given, has_missing), len(prepared.atoms)), prepared.atoms)

    if searches_atoms(prepared.coder):
        scale = _scale_of(model)
        return reconstructed(rows / scale, True) * scale
    # A projection or a network needs whole rows. The gaps start at zero, and take its own prediction in turn.
    filled, affine = np.nan_to_num(rows), model.preprocessing.affine
    for _ in range(_FILLING_ROUNDS):
        whitened = filled if affine is None else np.dot(filled, affine.forward.astype(filled.dtype, copy=False))
        predicted = model.preprocessing.unwhiten(reconstructed(whitened, False))
        np.copyto(filled, predicted, casting="same_kind", where=np.isnan(rows))
    return filled
