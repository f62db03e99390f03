"""Refusing estimators that do not suit the rows, or the workers' memory, from the headers alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from featcore._base import Hint, InputError, add_context, add_hint
from featcore._engine import Rows
from featcore._learners import Estimator, Whitening, fills_in, least_width
from featcore._model import Affine, AffineRows, Imputer, preprocessed
from featpipe._cluster import Workers
from featpipe._config import in_section
from featpipe._data import UNKNOWN_ROWS, Input, RowInput
from featpipe._run.planning.memory_checks import check_fit_memory, check_survey_memory
from featpipe._versions import PreviousVersion


def check_estimators(
    source: Input,
    whitening: Whitening | None,
    learner: Estimator,
    start: PreviousVersion | None = None,
    workers: Workers | None = None,
) -> None:
    """Check the estimators against the planned rows; with ``workers``, against their memory too."""
    if (rows := source.planned_rows) is None:
        return
    if isinstance(source, RowInput) and rows.shape[0] == UNKNOWN_ROWS:
        workers = None  # each stage checks its own memory, once the rows have been counted
    if start:
        with starting_from(start):
            prepared, spec = rows if start.signal_model else preprocessed(start.model, rows), source.patch_spec
            start.check_contrast(spec.patches if spec else None)
            if difference := start.input_mismatch(spec.described() if spec else None, source.columns):
                raise InputError(difference)
        _check("learner", learner, rows, prepared, workers)
    elif whitening:
        _check("whitening", whitening, rows, rows, workers)
        # How many directions are kept is up to the data, so a refusal at the least width proves nothing.
        _check("learner", learner, rows, _whitened(rows, whitening), workers, not least_width(whitening))
    else:
        _check("learner", learner, rows, rows, workers)
    if workers:
        check_survey_memory(workers, rows)


@contextmanager
def starting_from(start: PreviousVersion) -> Iterator[None]:
    """Note on a refusal that it is about the warm start, and how to do without one."""
    with in_section("warm_start"):
        try:
            yield
        except InputError as error:
            add_context(error, f"cannot go on from version {start.version.version}: ")
            add_hint(error, Hint("fresh", "run once with --fresh to start anew"))
            raise


def _whitened(rows: Rows, whitening: Whitening) -> Rows:
    """Stand in for the whitened rows at their least width. The map has the right shape, and takes no memory."""
    width, least = rows.shape[1], least_width(whitening)
    shape = () if whitening.method == "scale" and not least else (width, least or width)
    forward = np.broadcast_to(np.zeros((), rows.dtype), shape)
    mean = np.broadcast_to(0.0, width)
    imputer = Imputer(mean, mean[None], mean) if rows.has_missing and fills_in(whitening) else None
    return AffineRows(rows, Affine(mean, forward, forward.T, imputer=imputer))


def _check(
    section: str, estimator: Estimator, raw: Rows, prepared: Rows, workers: Workers | None, may_refuse: bool = True
) -> None:
    with in_section(section):
        try:
            estimator.make_learner(prepared)
        except InputError:
            if may_refuse:
                raise
            return
    if workers:
        check_fit_memory(workers, section, estimator, raw, prepared)
