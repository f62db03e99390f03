"""The stage ``comparing``: warn if the data is unlike the current version's, or hand that to the gate's limits."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from featcore._base import warn_of
from featcore._convolution import TileRows
from featpipe._base import abbreviate
from featpipe._cluster import StageContext
from featpipe._config import Gate
from featpipe._data import Dataset, RowFilter
from featpipe._run.planning import RunPlan
from featpipe._run.stages.coding import Coded
from featpipe._run.stages.learning import Trained
from featpipe._run.stages.splitting import Split
from featpipe._storage import FileCounts
from featpipe._versions import (
    DataProfile,
    FrozenLoss,
    PartMeasures,
    Version,
    VersionFolders,
    baseline_of,
    cannot_take,
    compare_parts,
    compare_tiles,
    frozen_loss,
    new_rows,
    sampled_covariance,
    usual_since,
)

_WARN_ABOVE = {"error_growth": 1.5, "data_shift": 0.5, "lost_variance": 0.05}
"""Each measure has a key of ``[gate]``, ``max_`` and its name, which takes the place of this."""

_NEARLY_EXACT = 0.95
"""A model that explains more of the variance, such as ICA's, may fit any rows, and so its error tells nothing."""

_IF_WRONG = "If the data is wrong, mend it, and roll back this run's version if it is published."

_TEXTS = {
    "error_growth": "version {version} fits {part} badly, with {value:.3g} times its usual relative error",
    "data_shift": "the mean and covariance of {part} differ from version {version}'s by {value:,.0%}",
}


@dataclass(frozen=True)
class Comparison:
    summary: dict[str, Any] = field(default_factory=dict)  # the metrics' ``comparison``
    reasons: list[str] = field(default_factory=list)  # why the gate must fail


class _Finding(NamedTuple):
    measure: str
    value: float
    text: str


def _compared_files(dataset: Dataset) -> FileCounts:
    """Return the files that are compared one by one. Photos differ too much from each other for that."""
    return FileCounts([], []) if dataset.patch_spec else dataset.files


def profile_data(
    context: StageContext, plan: RunPlan, dataset: Dataset, split: Split, trained: Trained, coded: Coded
) -> DataProfile:
    """Note what the next run will compare its data with."""
    moments, contrast = coded.moments, trained.model.preprocessing.contrast
    width = 0 if contrast and contrast.epsilon is not None else len(moments.mean)  # they must be after the contrast's
    found = moments.mean[:width], moments.scatter[:width] / moments.count
    if not (trained.covariance or trained.signal_model) and (coded.scores["explained_variance"] or 0) > _NEARLY_EXACT:
        found = sampled_covariance(context, split.training, contrast) or found
    return DataProfile.of(*found, _compared_files(dataset), plan.inputs.states.source)


def keep_comparison(kept: Version, versions: VersionFolders) -> Comparison:
    """Hand on a version's comparison, since only its codes or patches are made again."""
    metrics = versions.metrics(kept.version)
    found = metrics.get("comparison", {})
    return Comparison(found and found | {"since": usual_since(kept, metrics)})


def compare_data(
    context: StageContext,
    plan: RunPlan,
    dataset: Dataset,
    split: Split,
    trained: Trained,
    coded: Coded,
    versions: VersionFolders,
) -> Comparison:
    """Measure the data against the plan's baseline version, and against the whitening of a warm start."""
    current, rows, gate = plan.baseline, dataset.rows, plan.settings.gate or Gate()
    patches = dataset.patch_spec.described() if dataset.patch_spec else None
    if not current or cannot_take(current, rows, patches, dataset.columns, isinstance(rows, TileRows)):
        return Comparison()
    number, baseline = current.version.version, baseline_of(current, versions, coded.scores["explained_variance"])
    summary: dict[str, Any] = {"version": number, "since": baseline.since}
    findings = []
    if plan.has_new_data:
        if isinstance(rows, TileRows):
            energy = float(coded.moments.scatter.sum()) / coded.moments.count
            measured = compare_tiles(context, baseline, rows, energy, plan.settings.seed)
        else:
            parts = new_rows(baseline.profile, _compared_files(dataset), plan.inputs.states.source)
            taken = RowFilter(np.empty(0, np.int64), norms=split.outliers.get("norms"))
            measured = compare_parts(context, baseline, rows, parts, taken)
        for measure in PartMeasures._fields:
            values = {part: getattr(each, measure) for part, each in measured.items()}
            worst = max(values, key=values.__getitem__)
            summary[measure] = {"value": values[worst], "in": worst}
            findings.append(_worst_part(measure, values, worst, _limit(gate, measure), number))
    if plan.start and trained.covariance:
        handed_on = versions.metrics(number).get("comparison", {}).get("whitening")
        if loss := frozen_loss(plan.start, handed_on, trained.covariance):
            summary["whitening"] = asdict(loss)
            findings.append(_lost_variance(loss, dataset.columns))
            if loss.blind_columns and findings[-1].value <= _limit(gate, "lost_variance"):
                warn_of([_sentence(findings[-1].text)])

    reasons = []
    for measure, value, text in findings:
        if value > (limit := _limit(gate, measure)):
            if getattr(gate, f"max_{measure}") is None:
                warn_of([f"{_sentence(text)} {_IF_WRONG} Set max_{measure} in [gate] to keep such a model out."])
            else:
                reasons.append(f"max_{measure} = {limit:g} is exceeded: {text}")
    return Comparison(summary, reasons)


def _limit(gate: Gate, measure: str) -> float:
    return getattr(gate, f"max_{measure}") or _WARN_ABOVE[measure]


def _worst_part(measure: str, values: dict[str, float], worst: str, limit: float, version: int) -> _Finding:
    value, others = values[worst], [part for part, each in values.items() if each > limit and part != worst]
    text = _TEXTS[measure].format(version=version, part=worst, value=value)
    return _Finding(measure, value, text + f" (this limit is also exceeded by {abbreviate(others)})" * bool(others))


def _lost_variance(loss: FrozenLoss, columns: list[str]) -> _Finding:
    text = (
        f"the frozen whitening drops {loss.share:.1%} of the variance, and {loss.share_at_first:.1%} when it was fitted"
    )
    if names := [columns[at] if columns else str(at) for at in loss.blind_columns]:
        text += f"; it ignores the columns {abbreviate(names, 8)}, which were constant then and vary now"
    return _Finding("lost_variance", loss.share - loss.share_at_first, f"{text}; a run with --fresh fits it anew")


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
