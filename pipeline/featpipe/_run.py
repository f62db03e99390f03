"""A run, from its settings to a published model, as a list of stages."""

import dataclasses
import html
import json
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

from distributed import Client

import featcore
from featcore._affine import MappedRows
from featcore._blocks import block_rows
from featcore._checks import InputError, warn_of
from featcore._coding.encoder import unfinished_message
from featcore._estimator import CodingEstimator, Estimator
from featcore._model import as_model
from featcore._rows import Rows
from featcore._sampling import Sample, WithValidation
from featcore._storage import join
from featpipe._cluster import check_workers, cluster
from featpipe._codes import CODES
from featpipe._coding import code_all
from featpipe._data import Data, Stages
from featpipe._engine import DaskEngine, Workers
from featpipe._inputs.base import log
from featpipe._output import METRICS, PICTURE, REPORT, attempt_in, check_output
from featpipe._picture import draw_atoms
from featpipe._progress import Meter, noting_warnings, stage_meter
from featpipe._report.look import look
from featpipe._report.page import page
from featpipe._settings import Settings, in_section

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
        self.settings = settings = Settings._of(settings)
        self.output = settings.output
        self._whitening, self._learner = settings._whitening(), settings._learner()
        self._data = Data(settings)
        self._metrics: dict[str, Any] = {"source": self._data.input.found, "seconds": {}, "warnings": []}
        check_output(self.output, self._data.cuts_patches)
        self._check_estimators(None)

    def execute(self, team: AbstractContextManager[Workers], supervise: Supervisor = _just_run) -> dict[str, Any]:
        # The cluster is entered last, so that its tasks have ended when a failed attempt is cleared away.
        with attempt_in(self.output) as self._attempt, team as self._workers:
            start = time.monotonic()
            self._metrics["workers"] = check_workers(self._workers, [*self._data.first_files, self._attempt.folder])
            for name, stage in self._stages():
                supervise(name, partial(self._run_stage, name, stage))
            self._metrics["seconds"]["total"] = round(time.monotonic() - start, 3)
            supervise("publishing", self._publish)
        return self._metrics

    def _stages(self) -> Stages:
        """Each may depend on what those before it have found."""
        yield from self._data.survey(self._workers)
        self._check_estimators(self._workers)
        yield from self._data.load(self._workers, self._attempt.folder)
        if self._whitening:
            yield "whitening", self._whiten
        yield from [("learning", self._learn), ("coding", self._code), ("report", self._report)]

    def _check_estimators(self, workers: Workers | None) -> None:
        def check(section: str, estimator: Estimator, rows: Rows, is_sure: bool = True) -> None:
            with in_section(section):
                learner = None
                with suppress(*[] if is_sure else [InputError]):
                    learner = estimator._learner(rows)
                if workers and learner:
                    block = 2 * min(block_rows(rows.shape[1]), rows.shape[0]) * rows.shape[1] * rows.dtype.itemsize
                    workers.check_memory(
                        block + estimator._memory(learner, rows), f"with {rows.shape[1]:,} features, it"
                    )

        if (rows := self._data.input.outline) is None:
            return
        if self._whitening is None or self._whitening._keeps_width():
            kept = rows
        else:  # how many directions are kept is up to the data, so this is the least that it may be
            kept = dataclasses.replace(rows, shape=(rows.shape[0], max(int(self._whitening.n_components or 1), 1)))
        if self._whitening:
            check("whitening", self._whitening, rows)
        check("learner", self._learner, kept, is_sure=kept is rows)

    def _run_stage(self, name: str, stage: Callable[[Meter], None]) -> None:
        with noting_warnings(self._metrics["warnings"]), stage_meter(name, self._metrics["seconds"]) as meter:
            self._workers.on_progress = meter.advance
            stage(meter)
            self._workers.on_progress = lambda amount: None

    def _whiten(self, meter: Meter) -> None:
        assert self._whitening is not None
        self._whitening._fit_on(DaskEngine(self._workers, self._data.levelled(self._data.training)), meter.set)

    def _learn(self, meter: Meter) -> None:
        def prepared(rows: Rows) -> Rows:
            rows = self._data.levelled(rows)
            return MappedRows(rows, self._whitening._affine) if self._whitening else rows

        rows, validation = prepared(self._data.training), self._data.validation
        if validation and isinstance(self._learner, CodingEstimator):  # which watches held-out rows as it learns
            rows = WithValidation(rows, prepared(validation), min(validation.shape[0], rows.shape[0]))
        self._learner._traced = True
        self._learner._fit_on(DaskEngine(self._workers, rows), meter.set)

    def _code(self, meter: Meter) -> None:
        data, model = self._data, as_model([step for step in (self._whitening, self._learner) if step])
        if form := data.input.form:
            model.settings["patches"] = {"shape": list(form.shape), "channels": form.channels}
            model.settings["patches"] |= {"sample_rate": form.sample_rate} if form.sample_rate else {}
        self._model = model = dataclasses.replace(model, _contrast=data.contrast)
        rows, folder, seed = data.input.rows, self._attempt.folder, self.settings.seed
        scored = data.validation or data.training
        self._held_out = held_out = None if data.validation else self._learner._held_out()
        sample = held_out or Sample.to_score(scored.shape, seed)
        target = join(folder, CODES) if self.settings.codes else None
        if scored is rows:
            meter.set(0, rows.shape[0])
            scores = tally = code_all(self._workers, model, rows, target, sample, noting=True)
        else:
            meter.set(0, scored.shape[0] + rows.shape[0])
            scores = code_all(self._workers, model, scored, None, sample)
            some = None if target else Sample.to_score(rows.shape, seed)  # enough to show which atoms are used
            tally = code_all(self._workers, model, rows, target, some, noting=True)
        self._tally = tally
        if target and not data.cuts_patches:
            data.input.files.save(target)
        warn_of([unfinished_message(model.coder, tally.n_unfinished)])
        kept_out = held_out is not None or data.validation is not None
        self._metrics |= {
            "held_out": {**scores.scores(), "kept_out_of_training": kept_out},
            "validation": data.held_out,
            **tally.usage(),
            "history": {name: values.tolist() for name, values in getattr(self._learner, "history_", {}).items()},
        }

    def _report(self, meter: Meter) -> None:
        about = self._tally, self._data.training, self._held_out, self._data.validation, self.settings.seed
        self._findings = look(self._workers, self._model, self._metrics, *about)

    def _publish(self) -> None:
        model, title = self._model, os.path.basename(self.output)
        about = {"format_version": METRICS_VERSION, "featcore": featcore.__version__, "model": model.id}
        self._metrics = {**about, **self._metrics}
        picture = draw_atoms(model)
        try:
            origins = self._data.input.first_files()
            report = page(title, model, self._metrics, self._tally, self._findings, origins, picture)
        except Exception as error:  # no reason to lose a finished model
            self._metrics["warnings"].append(fault := f"The report could not be drawn: {type(error).__name__}: {error}")
            report = f'<!doctype html><meta charset="utf-8"><p>{html.escape(fault)}'.encode(errors="backslashreplace")
            log.warning("warning: %s", fault)
        metrics = (json.dumps(self._metrics, indent=2) + "\n").encode()
        self._attempt.publish(model, {METRICS: metrics, PICTURE: picture, REPORT: report})
