"""A run, from its settings to a published model, as a list of stages."""

import json
import math
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client

import featcore
from featcore._affine import MappedRows
from featcore._checks import FeatcoreWarning, InputError, warn_of
from featcore._coding.encoder import unfinished_message
from featcore._model import Model, as_model
from featcore._rows import Rows
from featcore._sampling import MAX_HELD_OUT, Sample
from featpipe import _prepare
from featpipe._arrays import FileRows
from featpipe._cluster import check_workers, cluster
from featpipe._codes import CODES
from featpipe._coding import code_all
from featpipe._engine import DaskEngine, Workers
from featpipe._output import METRICS, PATCHES, PICTURE, attempt_in, check_output
from featpipe._patches import DEFAULT_COUNT, PatchRows
from featpipe._picture import draw_atoms
from featpipe._progress import Meter, stage_meter
from featpipe._settings import Settings, in_section
from featpipe._sources import find_photos, open_rows

METRICS_VERSION = 1

Supervisor = Callable[[str, Callable[[], None]], None]
"""Runs one stage, given its name. Prefect's makes a task of it."""


def _just_run(name: str, stage: Callable[[], None]) -> None:
    stage()


def run(
    settings: Settings | str | os.PathLike[str], client: Client | None = None, *, workers: int | None = None
) -> dict[str, Any]:
    """Learn a model and publish it in the output folder. Returns what ``metrics.json`` holds.

    Parameters
    ----------
    settings
        The path of a run file, or a `Settings`.
    client
        Any Dask client whose workers see the source and the output. It is left open.
    workers
        Without a client: start this many worker processes, which, as always in Python, needs the
        calling script's ``if __name__ == "__main__":``. By default, threads in this process do the work.
    """
    return Job(settings).execute(cluster(client, workers))


class Job:
    """Making one checks all that can be checked without workers, so that most refusals come at once."""

    def __init__(self, settings: Settings | str | os.PathLike[str]) -> None:
        settings = settings._anchored(Path()) if isinstance(settings, Settings) else Settings.from_file(settings)
        self.settings, self.output = settings, Path(settings.output)
        self._whitening, self._learner = settings._whitening(), settings._learner()
        self._metrics: dict[str, Any] = {"source": {}, "seconds": {}, "warnings": []}
        self._stages: dict[str, Callable[[Meter], None]] = {}
        self._rows: Rows
        if settings.patches:
            self._plan_patches(settings.patches.shape, settings.patches.count)
        else:
            self._plan_rows()
        check_output(self.output, cuts_patches=settings.patches is not None)
        self._check_estimators()
        if self._whitening:
            self._stages["whitening"] = self._whiten
        self._stages |= {"learning": self._learn, "coding": self._code}

    def execute(self, team: AbstractContextManager[Workers], supervise: Supervisor = _just_run) -> dict[str, Any]:
        # The cluster is entered last, so that its tasks have ended when a failed attempt is cleared away.
        with attempt_in(self.output) as self._attempt, team as self._workers:
            start = time.monotonic()
            self._metrics["workers"] = check_workers(self._workers, [self._first_file, str(self._attempt.folder)])
            for name in self._stages:
                supervise(name, partial(self._run_stage, name))
            self._metrics["seconds"]["total"] = round(time.monotonic() - start, 3)
            supervise("publishing", self._publish)
        return self._metrics

    def _plan_patches(self, shape: tuple[int, ...], count: int | None) -> None:
        self._photos = find_photos(self.settings.source)
        self._first_file = self._photos.paths[0]
        self._patch_shape: tuple[int, ...] | None = shape
        # Until the photos have been measured, this stands in for the dataset in the checks.
        self._rows = PatchRows((), shape, (count or DEFAULT_COUNT, math.prod(shape)), np.dtype(self.settings.dtype), 0)
        self._stages["patches"] = self._cut

    def _plan_rows(self) -> None:
        settings, advice = self.settings, "add a [patches] section to the run file, with size = 8 for example"
        self._rows = rows = open_rows(
            settings.source, settings.dtype, settings.mask_nan, settings.allow_missing_chunks, advice
        )
        if rows.shape[0] == 0:
            raise InputError(f"there is nothing to learn from: {rows.path} has no rows")
        self._first_file, self._patch_shape = rows.path, getattr(rows, "patch_shape", None)
        if _prepare.is_narrowed(rows):
            self._stages["checking"] = lambda meter: _prepare.check_cast(self._workers, meter, rows)
        if _prepare.has_tall_chunks(rows):
            self._stages["rechunk"] = lambda meter: self._rechunk(meter, rows)

    def _check_estimators(self) -> None:
        if self._whitening:
            with in_section("whitening"):
                self._whitening._learner(self._rows)
        if self._whitening is None or self._whitening._keeps_width():
            with in_section("learner"):
                self._learner._learner(self._rows)

    def _run_stage(self, name: str) -> None:
        with _noting_warnings(self._metrics["warnings"]), stage_meter(name, self._metrics["seconds"]) as meter:
            self._workers.on_progress = meter.advance
            self._stages[name](meter)

    def _cut(self, meter: Meter) -> None:
        target = self._attempt.folder / PATCHES
        self._rows, found = _prepare.cut_patches(self._workers, meter, self._photos, self.settings, target)
        self._metrics["source"] |= found

    def _rechunk(self, meter: Meter, rows: FileRows) -> None:
        self._rows = _prepare.rechunk(self._workers, meter, rows, self._attempt.folder / "rows.zarr")

    def _whiten(self, meter: Meter) -> None:
        assert self._whitening is not None
        self._whitening._fit_on(DaskEngine(self._workers, self._rows), meter.set)

    def _learn(self, meter: Meter) -> None:
        rows = MappedRows(self._rows, self._whitening._affine) if self._whitening else self._rows
        self._learner._fit_on(DaskEngine(self._workers, rows), meter.set)

    def _code(self, meter: Meter) -> None:
        self._model = as_model([step for step in (self._whitening, self._learner) if step])
        if self._patch_shape:
            self._model.settings["patches"] = {"shape": list(self._patch_shape)}
        (n_rows, n_features), held_out = self._rows.shape, self._learner._held_out()
        some = min(n_rows, MAX_HELD_OUT)
        scored = held_out or Sample(self._rows.shape, self.settings.seed, some, some)
        meter.set(0, n_rows)
        target = self._attempt.folder / CODES if self.settings.codes else None
        tally = code_all(self._workers, self._model, self._rows, target, scored)
        warn_of([unfinished_message(self._model.coder, tally.n_unfinished)])
        self._metrics["source"] |= {"rows": n_rows, "features": n_features}
        self._metrics |= {
            "held_out": {**tally.scores(), "kept_out_of_training": held_out is not None},
            "atoms": len(self._model.atoms),
            "unused_atoms": int((tally.uses == 0).sum()),
            "rows_coded": tally.n_coded,
        }

    def _publish(self) -> None:
        model: Model = self._model
        history = {name: values.tolist() for name, values in getattr(self._learner, "history_", {}).items()}
        about = {"format_version": METRICS_VERSION, "featcore": featcore.__version__, "model": model.id}
        self._metrics = {**about, **self._metrics, "history": history}
        draw_atoms(model, self._patch_shape, self._attempt.folder / PICTURE)
        (self._attempt.folder / METRICS).write_text(json.dumps(self._metrics, indent=2) + "\n")
        self._attempt.publish(model)


@contextmanager
def _noting_warnings(notes: list[str]) -> Iterator[None]:
    """Keep our warnings for the metrics, where a run that nobody watched can still be asked for them."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FeatcoreWarning)
            yield
    finally:
        for warning in caught:
            if issubclass(warning.category, FeatcoreWarning):
                notes.append(str(warning.message))
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
