"""One try at a run: its stages, from the files' headers to a published version."""

import dataclasses
import html
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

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
from featpipe._checkpoints import DamagedWork
from featpipe._codes import CODES
from featpipe._coding import code_all
from featpipe._data import Data, Stage, Stages
from featpipe._drift import COVARIANCE, Spread, drift
from featpipe._earlier import Earlier
from featpipe._engine import DaskEngine
from featpipe._formats.base import Unreadable
from featpipe._gate import both_unseen, judge
from featpipe._inputs.base import log
from featpipe._needs import packages
from featpipe._output import METRICS, MODEL, PATCHES, PICTURE, REPORT
from featpipe._picture import draw_atoms
from featpipe._plan import Plan
from featpipe._progress import Meter, noting_warnings, stage_meter
from featpipe._publisher import Publisher
from featpipe._report.look import look
from featpipe._report.page import page
from featpipe._settings import Settings, in_section
from featpipe._versions import Version
from featpipe._workers import Workers

METRICS_VERSION = 1

Supervisor = Callable[[str, Callable[[], None]], None]
"""Runs one stage, given its name. Prefect's makes a task of it."""


class Attempt:
    """Making one reads a few headers, and checks all that can be checked without the output or workers."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.data = settings, Data(settings)
        self._whitening, self._learner = settings._whitening(), settings._learner()
        self._metrics: dict[str, Any] = {"source": self.data.input.found, "seconds": {}, "warnings": []}
        self._start: Earlier | None = None
        self._kept: Earlier | None = None  # if only its codes or patches are wanted again
        self._spread: Spread | None = None
        self._check_estimators(None)

    def prepare(self, publisher: Publisher, plan: Plan, fresh: bool) -> None:
        """Settle which version it is compared with, and which it starts from."""
        settings, self._publisher, self._plan = self.settings, publisher, plan
        self._old = old = Earlier.of(publisher.versions, publisher.pointer.current, settings.output)
        last = publisher.latest
        # A fresh run that failed the gate stays a fresh one, when it is tried against other limits.
        fresh |= bool(last and not (last.passed or last.started_from) and last.keys["training"] == plan.training)
        if old and not fresh and old.version.keys.get("training") == plan.training:
            self._kept = old
        elif settings.warm_start and not fresh:
            self._start = old
        if self._start:
            with self._starting():
                self._start.start(self._learner, settings)
            self._whitening = None
        given = self._kept or self._start
        # Downstream, a model's columns go by their order. The run file's own list comes before that.
        leader = given or (old if settings.gate and not fresh else None)
        columns = self._follow(leader.columns) if leader and not settings.rows.columns else []
        self._keys = plan.keys(given.model.id if given else None, columns, self._kept is not None)
        self._check_estimators(None)

    def execute(self, workers: Workers, n_workers: int, supervise: Supervisor) -> dict[str, Any]:
        self._workers, self._metrics["workers"], start = workers, n_workers, time.monotonic()
        for stage in self._stages():
            supervise(stage.name, partial(self._run_stage, stage))
        self._metrics["seconds"]["total"] = round(time.monotonic() - start, 3)
        supervise("publishing", self._publish)
        return self._metrics

    @property
    def _elsewhere(self) -> list[str]:
        """Where patches go once they are published."""
        places = [join(self.settings.output, PATCHES), self._publisher.shelved(self._keys["rows"])]
        return places if self.data.cuts_patches else []

    def _follow(self, columns: list[str]) -> list[str]:
        """Returns them if their order is not the rows' own."""
        if columns == self._columns:
            return []
        self.data.follow(columns)
        return columns

    @contextmanager
    def _starting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            number = self._start and self._start.version.version
            raise InputError(
                f"[warm_start] cannot go on from version {number}: {error}; run once with --fresh to start anew"
            ) from None

    def _stages(self) -> Stages:
        """Each may depend on what those before it have found."""
        yield from self.data.survey(self._workers)
        self._check_estimators(self._workers)
        yield from self.data.load(self._workers, self._keys["rows"], *self._elsewhere)
        if self._kept:
            self._keep(self._kept)
        else:
            yield from self._learning_stages()
        yield Stage("coding", self._code, "coding")
        if self.settings.gate and not self._kept:
            yield Stage("gate", self._judge)
        yield Stage("report", self._report)

    def _keep(self, kept: Earlier) -> None:
        self._model, self._spread = kept.model, Spread.stored(kept.folder)
        earlier = self._publisher.versions.metrics(kept.version.version)
        self._metrics |= {key: earlier[key] for key in ("history", "drift") if key in earlier}

    def _learning_stages(self) -> Stages:
        if self._start:
            self.data.contrast = self._start.model._contrast
        else:
            with self._minding_damage():
                self.data.settle_contrast(self._workers)
        if self._whitening:
            yield Stage("whitening", self._whiten, "whitening")
        if self.settings.warm_start and not self._spread:
            yield Stage("covariance", self._measure, "covariance")
        yield Stage("learning", self._learn, "learning")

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

        if (rows := self.data.input.outline) is None:
            return
        if self._start:
            with self._starting():
                prepared, form = self._start.model._prepared(rows), self.data.input.form
                self._start.check_levelling(form.patches if form else None)
                if difference := self._start.other_input(form.described() if form else None, self._columns):
                    raise InputError(difference)
            return check("learner", self._learner, prepared)
        if self._whitening is None or self._whitening._keeps_width():
            kept = rows
        else:  # how many directions are kept is up to the data, so this is the least that it may be
            kept = dataclasses.replace(rows, shape=(rows.shape[0], max(int(self._whitening.n_components or 1), 1)))
        if self._whitening:
            check("whitening", self._whitening, rows)
        check("learner", self._learner, kept, is_sure=kept is rows)

    @property
    def _columns(self) -> list[str]:
        return list(getattr(self.data.input, "columns", None) or ())

    def _run_stage(self, stage: Stage) -> None:
        workers = self._workers
        workers.on_wait()
        with (
            noting_warnings(self._metrics["warnings"]),
            stage_meter(stage.name, self._metrics["seconds"]) as meter,
            self._minding_damage(),
            workers.keeping(self._publisher.work.open(stage.work, self._keys[stage.work], stage.name))
            if stage.work
            else nullcontext(),
        ):
            workers.on_progress = meter.advance
            stage.do(meter)
            workers.on_progress = lambda amount: None

    @contextmanager
    def _minding_damage(self) -> Iterator[None]:
        """Rows that a stage stored can be made again. What was learned from them stands, since each read is checked."""
        try:
            yield
        except (Unreadable, DamagedWork) as error:
            work = self._publisher.work
            rows, split = (work.path(stage, self._keys[stage]) for stage in ("rows", "splitting"))
            for place, folder in {split: split, **dict.fromkeys([rows, *self._elsewhere], rows)}.items():
                if str(error).startswith(place):
                    work.discard(folder)
                    raise DamagedWork(place) from None
            raise

    def _whiten(self, meter: Meter) -> None:
        assert self._whitening is not None
        self._fit(self._whitening, self.data.levelled(self.data.training), meter)
        self._spread = Spread.of_whitening(self._whitening)

    def _measure(self, meter: Meter) -> None:
        meter.set(0, self.data.training.shape[0])
        self._spread = Spread.measured(self._workers, self.data.levelled(self.data.training))

    def _learn(self, meter: Meter) -> None:
        def prepared(rows: Rows) -> Rows:
            if self._start:
                return self._start.model._prepared(rows)
            rows = self.data.levelled(rows)
            return MappedRows(rows, self._whitening._affine) if self._whitening else rows

        rows, validation = prepared(self.data.training), self.data.validation
        if validation and isinstance(self._learner, CodingEstimator):  # which watches held-out rows as it learns
            rows = WithValidation(rows, prepared(validation), min(validation.shape[0], rows.shape[0]))
        self._fit(self._learner, rows, meter)
        self._metrics["history"] = {
            name: each.tolist() for name, each in getattr(self._learner, "history_", {}).items()
        }
        model = as_model([step for step in (self._whitening, self._learner) if step])
        if form := self.data.input.form:
            model.settings["patches"] = form.described()
        self._model = dataclasses.replace(model, _contrast=self.data.contrast)
        if self._start and self._spread:
            self._model = self._start.successor(model)
            n_replaced = getattr(self._learner, "n_replaced_", 0) + getattr(self._learner, "n_revived_", 0)
            self._metrics["drift"] = drift(self._start, self._model, self._spread, n_replaced)

    def _fit(self, estimator: Estimator, rows: Rows, meter: Meter) -> None:
        estimator._traced = True
        estimator._fit_on(DaskEngine(self._workers, rows), meter.set, self._workers.checkpoints)

    def _code(self, meter: Meter) -> None:
        data, model, kept = self.data, self._model, self._workers.checkpoints
        rows, seed, scored = data.input.rows, self.settings.seed, data.validation or data.training
        self._held_out = held_out = None if data.validation else self._learner._held_out(model._prepared(data.training))
        sample = held_out or Sample.to_score(scored.shape, seed)
        target = join(kept.folder or "", CODES) if self.settings.codes else None
        if scored is rows:
            meter.set(0, rows.shape[0])
            scores = tally = code_all(self._workers, model, rows, target, sample, noting=True, name=f"codes-{model.id}")
        else:
            meter.set(0, scored.shape[0] + rows.shape[0])
            scores = code_all(self._workers, model, scored, None, sample, name=f"scores-{model.id}")
            some = None if target else Sample.to_score(rows.shape, seed)  # enough to show which atoms are used
            tally = code_all(self._workers, model, rows, target, some, noting=True, name=f"codes-{model.id}")
        self._tally = tally
        if target and not data.cuts_patches:
            data.input.files.save(target)
        warn_of([unfinished_message(model.coder, tally.n_unfinished)])
        kept_out = held_out is not None or data.validation is not None
        self._metrics |= {
            "held_out": {**scores.scores(), "kept_out_of_training": kept_out},
            "validation": data.held_out,
            **tally.usage(),
        }

    @property
    def _unseen(self) -> dict[str, Any]:
        mine, validation = self.data.unseen, self._plan.fingerprints[1]
        mine = {"validation": validation} if validation else mine
        return both_unseen(mine, given.version.unseen) if (given := self._kept or self._start) else mine

    def _judge(self, meter: Meter) -> None:
        gate, rows = self.settings.gate, self.data.for_gate
        assert gate and rows
        self._metrics["gate"] = judge(self._workers, gate, self._model, self._old, rows, self._unseen, self._columns)

    def _report(self, meter: Meter) -> None:
        about = self._tally, self.data.training, self._held_out, self.data.validation, self.settings.seed
        self._findings = look(self._workers, self._model, self._metrics, *about)

    def _publish(self) -> None:
        model, publisher, plan, keys = self._model, self._publisher, self._plan, self._keys
        number, passed = publisher.next_number(), self._metrics.get("gate", {}).get("passed", True)
        about = {"format_version": METRICS_VERSION, "featcore": featcore.__version__, "model": model.id}
        self._metrics = {**about, "version": number, **self._metrics}
        files = {MODEL: model._as_file(), PICTURE: (picture := draw_atoms(model)), REPORT: self._page(picture)}
        files[METRICS] = (json.dumps(self._metrics, indent=2) + "\n").encode()
        if self._spread:
            files[COVARIANCE] = self._spread.as_file()
        named = {"training": plan.training, "request": plan.request, "salt": plan.salt}
        if self.data.cuts_patches:
            named["patches"] = keys["rows"]
        if self.settings.codes:
            named["codes"] = keys["coding"]
            publisher.work.seal("coding", keys["coding"], CODES)
        parent = self._kept.version.started_from if self._kept else None
        version = Version(
            number,
            model.id,
            passed=passed,
            started_from=self._start.version.version if self._start else parent,
            settings=self.settings.model_dump(),
            data=dict(
                zip(
                    ("fingerprint", "validation_fingerprint", "columns"),
                    (*plan.fingerprints, self._columns),
                    strict=True,
                )
            ),
            packages=packages(),
            unseen=self._unseen,
            keys=named,
        )
        publisher.publish(version, files)
        publisher.work.keep_only([publisher.work.path(*pair) for pair in keys.items()])

    def _page(self, picture: bytes) -> bytes:
        try:
            title, origins = os.path.basename(self.settings.output), self.data.input.first_files()
            return page(title, self._model, self._metrics, self._tally, self._findings, origins, picture)
        except ConnectionError:
            raise
        except Exception as error:  # no reason to lose a finished model
            self._metrics["warnings"].append(fault := f"The report could not be drawn: {type(error).__name__}: {error}")
            log.warning("warning: %s", fault)
            return f'<!doctype html><meta charset="utf-8"><p>{html.escape(fault)}'.encode(errors="backslashreplace")
