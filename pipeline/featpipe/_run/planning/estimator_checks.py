"""Refusing estimators that do not suit the rows, or the workers' memory, from the headers alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from featcore._base import Hint, InputError, add_context, add_hint
from featcore._engine import Rows, block_rows
from featcore._learners import Estimator, Whitening, least_width
from featcore._model import preprocessed
from featpipe._cluster import Workers
from featpipe._config import in_section
from featpipe._data import Input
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
    if start:
        with starting_from(start):
            prepared, spec = preprocessed(start.model, rows), source.patch_spec
            start.check_contrast(spec.patches if spec else None)
            if difference := start.input_mismatch(spec.described() if spec else None, source.columns):
                raise InputError(difference)
        _check("learner", learner, prepared, workers)
        return
    if whitening:
        _check("whitening", whitening, rows, workers)
    if whitening and (width := least_width(whitening)):
        # How many directions are kept is up to the data, so a refusal at the least width proves nothing.
        _check("learner", learner, replace(rows, shape=(rows.shape[0], width)), workers, may_refuse=False)
    else:
        _check("learner", learner, rows, workers)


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


def _check(section: str, estimator: Estimator, rows: Rows, workers: Workers | None, may_refuse: bool = True) -> None:
    with in_section(section):
        try:
            learner = estimator.make_learner(rows)
        except InputError:
            if may_refuse:
                raise
            return
        if workers:
            n_rows, width = rows.shape
            block = 2 * min(block_rows(width), n_rows) * width * rows.dtype.itemsize
            workers.check_memory(block + estimator.memory_needed(learner, rows), f"with {width:,} features, it")
