"""A sweep from its start to its page: the rows are cut, split and whitened once, and each trial is kept as it ends."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from distributed import Client

import featcore
from featcore import _files
from featcore._base import Hint, InputError
from featcore._model import check_hideable
from featpipe._base import abbreviate, log
from featpipe._cluster import ClusterProvider, reporting_cluster_faults
from featpipe._config import Settings, as_settings, extensions_of, learner_of, whitening_of
from featpipe._data import SignalInput
from featpipe._report import finite_or_none, render_sweep_page, settings_text
from featpipe._run.attempts import RetriedJob
from featpipe._run.pipeline import learn_model, settle_preprocessing, split_dataset, with_all_headers
from featpipe._run.planning import Digests, RunInputs, RunPlan, check_estimators
from featpipe._run.stages import StageRunner, Supervisor
from featpipe._run.sweeping.choosing import judge_trials
from featpipe._run.sweeping.grid import Grid, Trial, about_trial, trials_of
from featpipe._run.sweeping.scoring import SCORES_VERSION, TrialScores, score_trial
from featpipe._storage import LITTER, STATE, check_place, digest, write_trial_record

T = TypeVar("T")

FORMAT_VERSION = 1

_PAGE, _RESULTS, _MODELS, _TRIALS = "sweep.html", "sweep.json", "models", f"{STATE}/trials"


def sweep(
    settings: Settings | str | os.PathLike[str],
    grid: Grid,
    output: str | os.PathLike[str] | None = None,
    client: Client | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
) -> dict[str, Any]:
    """Run a grid search: train a model for each combination of settings, and recommend one.

    All trials are scored on the same held-out rows, and nothing is published. Running a sweep again trains only the
    missing trials.

    Parameters
    ----------
    settings
        The path of a run file, or a `Settings`. Its ``[gate]``, ``[warm_start]`` and ``codes`` are ignored.
    grid
        The values to try for each run-file key, such as ``{"learner.n_components": [256, 1024], "seed": [0, 1]}``.
    output
        A new folder, or that of an earlier sweep. The default is the run's output with ``-sweep`` appended.
    client, workers, scheduler, fresh
        As for `run`.

    Returns
    -------
    The contents of ``sweep.json``, as a dict. ``trials`` lists each trial's ``settings``, model ``file`` and scores.
    ``recommended`` is one of those trials, or None if no model predicts hidden entries better than the features' means
    do.
    """
    job = SweepJob(settings, grid, output, fresh)
    return job.execute(ClusterProvider(client, workers, scheduler, job.settings.slurm))


class _PlannedTrial(NamedTuple):
    trial: Trial
    plan: RunPlan
    model_file: str
    scores_file: str


class SweepJob(RetriedJob):
    def __init__(
        self,
        settings: Settings | str | os.PathLike[str],
        grid: Grid,
        output: str | os.PathLike[str] | None,
        fresh: bool,
    ) -> None:
        given = as_settings(settings)
        folder = f"{given.output}-sweep" if output is None else _files.absolute(output)
        if _files.is_within(_files.real(folder), _files.real(given.output)):
            raise InputError(f"a sweep leaves the run's output alone, so its own cannot be {folder}; name another")
        own = given.model_copy(update={"output": folder, "codes": False, "gate": None, "warm_start": None})
        self._trials, self._must_renew = trials_of(own, grid), fresh
        self._extensions = {name: at for each in self._trials for name, at in extensions_of(each.settings).items()}
        super().__init__(own, fresh, patient=False)

    def _check_estimators(self, inputs: RunInputs) -> None:
        if isinstance(inputs.main, SignalInput):
            raise InputError("a sweep scores models on hidden entries of rows, so it takes no convolutional learner")
        for trial in self._trials:
            with about_trial(trial.changes):
                check_estimators(inputs.main, whitening_of(trial.settings), learner_of(trial.settings))
        if rows := inputs.main.planned_rows:
            check_hideable(rows.shape[1])

    def _check_output(self) -> None:
        check_place(self.output)
        if _files.kind_of(self.output) is None or _files.kind_of(_files.join(self.output, _TRIALS)):
            return
        if others := sorted(_files.children(self.output).keys() - LITTER - {STATE}):
            hint = Hint("output", "name a new or empty folder")
            raise InputError(
                f"the output {self.output} holds files that no sweep wrote ({abbreviate(others)})", hint=hint
            )

    def _try(self, check_lock: Callable[[], None], provider: ClusterProvider, supervise: Supervisor) -> dict[str, Any]:
        inputs = self._begin_try(check_lock)
        with reporting_cluster_faults():
            salt, self._must_renew = self._work.salt(self._must_renew), False
            planned = [self._planned(trial, inputs, salt) for trial in self._trials]
            scores = {
                at: found
                for at, each in enumerate(planned)
                if (found := TrialScores.kept(each.scores_file, each.model_file))
            }
            if scores:
                log.info("sweep: %s of %s trials are kept from an earlier sweep", len(scores), len(planned))
            if waiting := {at: each for at, each in enumerate(planned) if at not in scores}:
                first = next(iter(waiting.values())).plan
                workers = self._ready_workers(provider, check_lock, first, first.keys["splitting"])
                scores |= self._learn(waiting, StageRunner(first, workers, self._work, supervise))
            check_lock()
            return self._write_results(planned, [scores[at] for at in range(len(planned))])

    def _planned(self, trial: Trial, inputs: RunInputs, salt: str) -> _PlannedTrial:
        settings = trial.settings
        digests = Digests(settings, inputs.states, salt, self._extensions | inputs.extensions)
        keys = digests.keys(None, [], False)
        keys["learning"] = digest(keys["learning"], trial.seed)
        learner = learner_of(settings.model_copy(update={"seed": trial.seed}))
        plan = RunPlan(
            settings, inputs, digests, self._fresh, whitening_of(settings), learner, None, None, None, None, keys, []
        )
        scores_file = _files.join(self.output, _TRIALS, f"{digest(keys['coding'], trial.seed, SCORES_VERSION)}.npz")
        return _PlannedTrial(trial, plan, _files.join(self.output, _MODELS, trial.file_name), scores_file)

    def _learn(self, waiting: dict[int, _PlannedTrial], runner: StageRunner) -> dict[int, TrialScores]:
        """Learn and score these trials, and keep each as it ends."""
        first, found = next(iter(waiting.values())).plan, {}
        inputs = with_all_headers(first.inputs, runner)
        for trial, plan, *_ in waiting.values():
            with about_trial(trial.changes):
                check_estimators(inputs.main, plan.whitening, plan.learner, None, runner.workers)
        settled: dict[str, Any] = {}  # for each whitening: itself once it is fitted, and what it gave
        with split_dataset(first, inputs, runner, must_validate=True) as (dataset, split):
            assert split.validation
            for at, (trial, plan, model_file, scores_file) in waiting.items():
                runner.switch_to(plan)
                if (key := plan.keys["whitening"]) not in settled:
                    settled[key] = plan.whitening, settle_preprocessing(plan, runner, dataset, split)
                log.info("trial %s of %s: %s", at + 1, len(self._trials), settings_text(trial.changes))
                whitening, (preprocessing, covariance) = settled[key]
                with about_trial(trial.changes):
                    model = learn_model(
                        replace(plan, whitening=whitening), runner, dataset, split, preprocessing, covariance
                    ).model
                    scores = runner.run("scoring", score_trial, model, split.validation)
                runner.check_sources()
                record = runner.record()
                how = {"seconds": record.seconds["learning"], "warnings": record.warnings}
                found[at] = replace(scores, summary=scores.summary | how)
                runner.workers.check_lock()
                found[at].save(scores_file)  # first, since it marks the folder as a sweep's
                write_trial_record(model_file, model.id, trial.settings.model_dump(), dataset.summary)
                model.save(model_file)
        return found

    def _write_results(self, planned: list[_PlannedTrial], scores: list[TrialScores]) -> dict[str, Any]:
        verdicts = judge_trials(self._trials, scores)
        trials = [
            {"settings": each.trial.changes, "file": each.model_file, **found.summary, **verdict}
            for each, found, verdict in zip(planned, scores, verdicts, strict=True)
        ]
        results = {
            "format_version": FORMAT_VERSION,
            "featcore": featcore.__version__,
            "page": (page := _files.join(self.output, _PAGE)),
            "trials": trials,
            "recommended": next((each for each in trials if each["recommended"]), None),
        }
        results = finite_or_none(results)
        _files.write_bytes(page, render_sweep_page(os.path.basename(self.output), results["trials"]))
        _files.write_bytes(_files.join(self.output, _RESULTS), (json.dumps(results, indent=2) + "\n").encode())
        return results
