"""Comparing a run's data with the current version's: how much worse that model fits it, and how far it has moved.

A model that is learned from bad data fits that data, so the gate's own scores cannot show such a fault.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from featcore._coding import PreparedCoder, to_csr
from featcore._convolution import TileRows, excess_over
from featcore._engine import MAX_HELD_OUT, Rows, block_rows
from featcore._learners import Moments
from featcore._model import ContrastNormalization, Model, Preprocessing, prepared_coder, preprocessed
from featpipe._cluster import StageContext
from featpipe._data import RowFilter
from featpipe._scoring import score_tiles, tile_sample
from featpipe._versions.drift import MOST_FEATURES, MeanCovariance
from featpipe._versions.folders import PROFILE, Version, VersionFolders
from featpipe._versions.previous import PreviousVersion
from featpipe._versions.profile import DataProfile

ALL_ROWS = "the data as a whole"

_RECENT = 7
"""Versions whose median error is the usual one, so that a bad night does not become the measure of the next."""

_RECOVERED = 1.5
"""A new model that leaves at most so many times the usual share shows that the data is as it used to be."""

_LEAST_SHARE = 0.01
"""A smaller unexplained share counts as this, so that a nearly exact model raises no alarm over nothing."""

_STANDARD_ERRORS = 3
"""Each measure is lowered by so many, so that a small or heavy-tailed sample raises no alarm by chance."""

_MOST_PARTS, _FEWEST_ROWS = 2_048, 16
_SAMPLE_VALUES = 2**22

_EVERY_ROW = RowFilter(np.empty(0, np.int64))

_HUGE = 1e30
"""Stands for a measure that has overflowed."""


@dataclass(frozen=True)
class Baseline:
    """Holds the current version, and what is usual for it."""

    version: PreviousVersion
    unexplained: float | None  # the share of the variance
    variance: float  # of its scored rows, in all
    moments: MeanCovariance | None
    n_rows: int  # that those are from
    profile: DataProfile | None
    since: int  # the first version that counts toward what is usual


class PartMeasures(NamedTuple):
    """Holds the two measures for one part of the rows. Each is 0 where the baseline lacks what it needs."""

    error_growth: float
    data_shift: float


def usual_since(version: Version, metrics: dict[str, Any]) -> int:
    """Find the first version that counts toward what is usual. Publishing one that failed the gate accepts its data."""
    return metrics.get("comparison", {}).get("since", 1) if version.passed else version.version


def baseline_of(current: PreviousVersion, versions: VersionFolders, new_explained: float | None) -> Baseline:
    """Gather what the current version, and the good ones with its settings before it, have recorded.

    ``new_explained`` is the share of the variance that the new model explains.
    """
    number, shares = current.version.version, list[float]()
    since = usual_since(current.version, metrics := versions.metrics(number))
    for earlier in map(versions.get, [each for each in versions.numbers() if since <= each <= number][-_RECENT:]):
        is_good = earlier and (earlier.passed or earlier.version == number)
        if earlier and is_good and _method(earlier.settings) == _method(current.version.settings):
            explained = _usual_scores(versions.metrics(earlier.version)).get("explained_variance")
            shares += [] if explained is None else [1 - explained]
    profile = DataProfile.parsed(versions.read(number, PROFILE))
    scores, moments = _usual_scores(metrics), MeanCovariance.stored(current.folder)
    n_rows = metrics.get("source", {}).get("rows", 1) if moments else scores.get("rows", 1)
    if not moments and profile and len(profile.mean):
        moments = MeanCovariance(profile.mean, profile.variance)
    if (explained := scores.get("explained_variance")) is None:
        return Baseline(current, None, 0.0, moments, n_rows, profile, since)
    usual = max(min(1 - explained, median(shares)), _LEAST_SHARE)
    if new_explained is not None and 1 - new_explained <= _RECOVERED * usual:  # if one was bad, it is the current one
        usual = max(usual, 1 - explained)
    variance = scores["squared_error"] / (1 - explained) if explained < 1 - 1e-9 else 0.0
    return Baseline(current, usual, variance, moments, n_rows, profile, since)


def _usual_scores(metrics: dict[str, Any]) -> dict[str, Any]:
    """Return the held-out scores, unless those are from other files that the model fits better than its own."""
    known = [metrics[name] for name in ("held_out", "training") if name in metrics]
    return min(known, key=lambda scores: scores.get("explained_variance") or 0, default={})


def _method(settings: dict[str, Any]) -> list[Any]:
    return [settings.get(section) for section in ("patches", "rows", "whitening", "learner", "coder")]


def compare_parts(
    context: StageContext, baseline: Baseline, rows: Rows, parts: dict[str, range], taken: RowFilter
) -> dict[str, PartMeasures]:
    """Measure all rows and each of these parts of them, on a sample each of the rows that are ``taken``."""
    names = [name for name, part in parts.items() if _FEWEST_ROWS <= len(part) < rows.shape[0]]
    names = names[:: -(-len(names) // _MOST_PARTS) or 1]
    most = max(_SAMPLE_VALUES // rows.shape[1], _FEWEST_ROWS)
    each = min(max(2**18 // max(len(names), 1), 128), 1_024, most)
    samples = [(range(rows.shape[0]), 64, min(4_096, most)), *((parts[name], 8, each) for name in names)]
    size = context.workers.group_size(len(samples), 64)
    groups = [samples[start : start + size] for start in range(0, len(samples), size)]
    calls = [partial(_measure_parts, rows, taken, group) for group in groups]
    context.progress.begin(len(samples), "samples")
    results = context.each(
        "comparing", calls, list(map(len, groups)), baseline, prepared_coder(baseline.version.model, rows)
    )
    return dict(zip([ALL_ROWS, *names], [measures for result in results for measures in result], strict=True))


def compare_tiles(
    context: StageContext, baseline: Baseline, rows: TileRows, energy: float, seed: int
) -> dict[str, PartMeasures]:
    """Measure whole signals against a convolutional model. Their shift is that of a window's ``energy``."""
    model, before = baseline.version.signal_model, baseline.moments and baseline.moments.variances.sum()
    assert model
    growth, shift = 0.0, abs(energy / before - 1) if before else 0.0
    if baseline.unexplained and not excess_over(model.level, energy**0.5):
        explained = score_tiles(context, model, rows.tiling, rows, tile_sample(rows, seed)).scores()[
            "explained_variance"
        ]
        growth = 0.0 if explained is None else (1 - explained) / baseline.unexplained
    return {ALL_ROWS: PartMeasures(*(float(np.nan_to_num(each, nan=_HUGE, posinf=_HUGE)) for each in (growth, shift)))}


def sampled_covariance(
    context: StageContext, rows: Rows, contrast: ContrastNormalization | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Measure the mean and the covariance of a sample, unless the rows are too wide or have missing values."""
    if rows.shape[1] > MOST_FEATURES or rows.has_missing:
        return None
    [found] = context.each("comparing", [partial(_covariance, rows, contrast)], [0])
    return found if np.isfinite(found[1]).all() else None


def _covariance(rows: Rows, contrast: ContrastNormalization | None) -> tuple[np.ndarray, np.ndarray]:
    count = min(MAX_HELD_OUT, _SAMPLE_VALUES // rows.shape[1])
    sample = _spread_sample(rows, _EVERY_ROW, range(rows.shape[0]), 64, count)
    with np.errstate(all="ignore"):
        moments = Moments.of(Preprocessing(contrast).apply(sample))
        return moments.mean, moments.scatter / moments.count


def _measure_parts(
    rows: Rows, taken: RowFilter, samples: Sequence[tuple[range, int, int]], baseline: Baseline, coder: PreparedCoder
) -> list[PartMeasures]:
    model, found = baseline.version.model, []
    has_missing = preprocessed(model, rows).has_missing
    for sample in samples:
        raw = _part_sample(rows, taken, *sample)
        if len(raw) < _FEWEST_ROWS:
            found.append(PartMeasures(0.0, 0.0))
            continue
        with np.errstate(all="ignore"):  # the data may be on any scale
            measures = _error_growth(baseline, model, coder, raw, has_missing), _data_shift(baseline, raw)
        found.append(PartMeasures(*(float(np.nan_to_num(value, nan=_HUGE, posinf=_HUGE)) for value in measures)))
    return found


def _part_sample(rows: Rows, taken: RowFilter, part: range, n_stretches: int, count: int) -> np.ndarray:
    """Sample a part without its outliers, unless they are most of it, as in a file in other units."""
    if taken.norms:
        some = _spread_sample(rows, _EVERY_ROW, part, n_stretches, count)
        if len(some := some[np.nan_to_num(some).any(axis=1)]) and taken(some, 0).mean() < 0.5:
            return some
    return _spread_sample(rows, taken, part, n_stretches, count)


def _spread_sample(rows: Rows, taken: RowFilter, part: range, n_stretches: int, count: int) -> np.ndarray:
    """Read evenly spaced stretches of a part, each of at most a block's rows, and take evenly spaced rows of them."""
    length = min(block_rows(rows.shape[1]), len(part))
    n_stretches = min(n_stretches, -(-len(part) // length), count)
    length = min(length, len(part) // n_stretches)
    picked = []
    for start in np.linspace(part.start, part.stop - length, n_stretches).astype(int).tolist():
        stretch = rows.read(start, start + length)
        # At random within the stretch, since a fixed step might meet only one position of each sequence.
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(taken(stretch, start)))
        picked.append(stretch[chosen[: count // n_stretches]])
    return np.concatenate(picked)


def _error_growth(baseline: Baseline, model: Model, coder: PreparedCoder, raw: np.ndarray, has_missing: bool) -> float:
    """Divide the share of these rows' variance that the model leaves unexplained by the usual share."""
    if baseline.unexplained is None:
        return 0.0
    codes = to_csr(coder.code(model.preprocessing.apply(raw), has_missing), len(model.atoms))
    decoded = model.decode(codes.astype(np.float64), like=raw)
    filled, contrast = np.where(np.isnan(raw), decoded, raw), model.preprocessing.contrast
    errors = np.square(filled - decoded).sum(axis=1)
    varying = contrast.without_scaling().apply(filled) if contrast else filled
    # A file of one class varies little about its own mean, and is not fitted worse for that.
    variance = max(varying.var(axis=0).sum(), baseline.variance)
    error = max(errors.mean() - _STANDARD_ERRORS * errors.std() / np.sqrt(len(errors)), 0)
    return error / variance / baseline.unexplained if variance else 0.0


def _data_shift(baseline: Baseline, raw: np.ndarray) -> float:
    """Compute ‖M − C‖ ÷ ‖C‖, for the earlier covariance C and these rows' second moments M about the earlier mean."""
    if not (before := baseline.moments) or not (scale := np.abs(before.covariance).max()):
        return 0.0
    rows = Preprocessing(baseline.version.model.preprocessing.contrast).apply(raw)
    centred, earlier = (rows - before.mean) / np.sqrt(scale), before.covariance / scale
    centred[np.isnan(centred)] = 0
    squares = np.square(centred)
    if earlier.ndim == 2:
        moments, sizes = centred.T @ centred / len(raw), np.square(squares.sum(axis=1))
    else:
        moments, sizes = squares.mean(axis=0), np.square(squares).sum(axis=1)
    # What the squared distance between two samples of one distribution is expected to be.
    chance = (sizes.mean() - np.square(moments).sum()) * (1 / len(raw) + 1 / baseline.n_rows)
    excess = max(np.square(moments - earlier).sum() - _STANDARD_ERRORS * chance, 0)
    return np.sqrt(excess / np.square(earlier).sum())
