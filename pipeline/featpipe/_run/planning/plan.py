"""What a run decides before it starts workers: the version that it builds on, its estimators, and its work folders."""

from contextlib import suppress
from dataclasses import dataclass

from featcore._base import MissingEntryError
from featcore._learners import Estimator, Whitening
from featpipe._config import Settings, learner_of, whitening_of
from featpipe._run.planning.digests import Digests
from featpipe._run.planning.estimator_checks import check_estimators, starting_from
from featpipe._run.planning.inputs import RunInputs
from featpipe._versions import PreviousVersion, Publisher


@dataclass(frozen=True)
class RunPlan:
    """Holds those decisions. ``start`` and ``kept`` are each either None or ``previous``."""

    settings: Settings
    inputs: RunInputs
    digests: Digests
    is_fresh: bool
    whitening: Whitening | None
    learner: Estimator
    previous: PreviousVersion | None  # the current version, if the run has a use for it
    start: PreviousVersion | None  # for a warm start
    kept: PreviousVersion | None  # if its model stands, and only its codes or patches are wanted again
    baseline: PreviousVersion | None  # the current version, if the data is compared with its data or its whitening
    keys: dict[str, str]  # for each folder of work
    published_patches: list[str]  # where this run's patches are if they have been published

    @property
    def has_new_data(self) -> bool:
        """Whether the source is another than the baseline's."""
        return (
            self.baseline is not None and self.baseline.version.data.get("fingerprint") != self.digests.fingerprints[0]
        )


def plan_run(settings: Settings, inputs: RunInputs, digests: Digests, publisher: Publisher, fresh: bool) -> RunPlan:
    """Settle which version the run is compared with, and which it starts from or keeps."""
    latest, current = publisher.latest, publisher.current
    # A fresh run that failed the gate stays a fresh one, when it is tried against other limits.
    if latest and latest != current and not (latest.passed or latest.started_from):
        fresh |= latest.keys.get("training") == digests.training
    keeps = not fresh and current is not None and current.keys.get("training") == digests.training
    continues = not fresh and not keeps and settings.warm_start is not None
    previous = None
    if keeps or continues or settings.gate:
        previous = PreviousVersion.of(publisher.versions, publisher.pointer.current, settings.output)
    start, kept = previous if continues else None, previous if keeps else None

    baseline = start
    if not baseline and current and current.data.get("fingerprint") not in (None, digests.fingerprints[0]):
        with suppress(MissingEntryError):  # a warning is not worth a refusal
            baseline = previous or PreviousVersion.of(publisher.versions, current.version, settings.output)

    learner = learner_of(settings)
    if start:
        with starting_from(start):
            start.configure(learner, settings)

    # Downstream, a model's columns go by their order. The run file's own list comes before that.
    columns = []
    if previous and not fresh and not settings.rows.columns and previous.columns != inputs.main.columns:
        columns, inputs = previous.columns, inputs.in_column_order(previous.columns)

    given = kept or start
    keys = digests.keys(given.version.model if given else None, columns, kept is not None)
    places = publisher.stores.intact_patches(keys["rows"]) if inputs.cuts_patches else []
    whitening = None if start else whitening_of(settings)
    check_estimators(inputs.main, whitening, learner, start)
    return RunPlan(settings, inputs, digests, fresh, whitening, learner, previous, start, kept, baseline, keys, places)
