"""The stage ``splitting``: leave outliers out of training, and set rows aside for validation and for the gate."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from featcore import _files
from featcore._base import InputError
from featcore._convolution import TileRows
from featcore._engine import MAX_HELD_OUT, Rows, Sample, block_rows, generator, sample_rows
from featpipe._base import log
from featpipe._cluster import DaskEngine, StageContext
from featpipe._config import Settings, in_section
from featpipe._data import Dataset, Input, RowFilter, ShardRows, filter_rows
from featpipe._report import RowPlaces
from featpipe._resume import Checkpoints
from featpipe._scoring import usual_norms
from featpipe._storage import FileCounts, create_rows, open_to_write

_GATE_SHARE, _VALIDATION_SHARE = 0.05, 0.1

_LEAST_TILES, _MOST_TILE_SHARE = 8, 0.3


@dataclass(frozen=True)
class Split:
    """Says which rows train, and which are only scored. By default all train, and the learner holds some out."""

    training: Rows
    validation: Rows | None = None
    for_gate: Rows | None = None
    unseen: dict[str, Any] = field(default_factory=dict)  # says which rows were set aside for the gate
    summary: dict[str, Any] = field(default_factory=lambda: {"by": "rows"})  # the metrics' ``validation``
    outliers: dict[str, Any] = field(default_factory=dict)  # for the metrics' ``source``
    validation_places: RowPlaces | None = None


def split_rows(
    context: StageContext, settings: Settings, dataset: Dataset, given: Input | None, must_validate: bool = False
) -> Split:
    """Split a dataset as ``[validation]``, ``norm_ratio`` and ``[gate]`` say. ``given`` is the validation's source.

    With ``must_validate`` and no ``[validation]``, the validation rows are chosen as a gate's are, whatever the seed.
    """
    rows, (edges, summary), outliers = dataset.rows, _held_out_edges(settings, dataset, given), {}
    rule = RowFilter(edges)
    training, held = filter_rows(context, rows, [rule, replace(rule, held=True)])
    if not training.shape[0]:
        raise InputError("[validation] source holds all of the files that the patches were cut from")

    if settings.rows.norm_ratio:
        context.progress.begin(training.shape[0] + rows.shape[0], "norms measured")
        norms = usual_norms(context, training, settings.rows.norm_ratio, settings.seed)
        rule = replace(rule, norms=norms)
        training, held = filter_rows(context, rows, [rule, replace(rule, held=True)])
        outliers = {"outliers": rows.shape[0] - training.shape[0] - held.shape[0], "norms": list(norms)}
        log.info("splitting: %s rows have a norm outside %.4g to %.4g", f"{outliers['outliers']:,}", *norms)

    loaded = dataset
    if given:
        with in_section("validation"), context.with_checkpoints(Checkpoints(context.path("validation"))) as inner:
            loaded = given.load(inner, inner.path("rows.zarr"))
        summary = {"by": "source", "source": loaded.summary}
        [held] = filter_rows(context, loaded.rows, [replace(rule, edges=rule.edges[:0])])

    validation = places = None
    if settings.validation:
        if not held.shape[0]:
            raise InputError("[validation] has no row whose norm is within [rows] norm_ratio of the usual one")
        context.progress.begin(0, "validation rows stored")
        validation = _store_sample(context, held, settings.seed, context.path("validation.zarr"))
        places = RowPlaces(loaded, held, _capped_sample(held, settings.seed))
    split = Split(training, validation, validation if given else None, {}, summary, outliers, places)
    if must_validate and not validation:
        split = _set_aside(context, split, rows, rule, 0, "a sweep", _VALIDATION_SHARE)
        return replace(split, validation=split.for_gate)
    if settings.gate and not given:
        return _set_aside(context, split, rows, rule, settings.seed, "[gate]", _GATE_SHARE)
    return split


def _held_out_edges(settings: Settings, dataset: Dataset, given: Input | None) -> tuple[np.ndarray, dict[str, Any]]:
    """Return where each stretch of held-out rows begins and ends, and what the metrics say of them."""
    if settings.validation and settings.validation.files:
        edges, files = _hold_out_files(dataset.original_files(), settings.validation.files, settings.seed)
        return edges, {"by": "files", "files": files}
    if given and dataset.is_cut_before:  # some of its patches may be from the validation's files
        return _edges_of(dataset.original_files(), given.original_paths()), {"by": "rows"}
    return np.empty(0, np.int64), {"by": "rows"}


def _set_aside(
    context: StageContext, split: Split, rows: Rows, rule: RowFilter, seed: int, who: str, most: float
) -> Split:
    """Choose rows by their values, so that they stay out of training when rows are added or moved."""
    if isinstance(rows, TileRows):  # which are few
        most = min(max(most, _LEAST_TILES / split.training.shape[0]), _MOST_TILE_SHARE)
    share = min(most, MAX_HELD_OUT / split.training.shape[0])
    context.progress.begin(rows.shape[0], "rows hashed")
    rules = [replace(rule, hashes=hashes) for hashes in ((math.nextafter(share, 1), 1.0), (0.0, share))]
    training, aside = filter_rows(context, rows, rules)
    if isinstance(rows, TileRows) and not (aside.shape[0] and training.shape[0]):
        raise InputError(f"{who} sets some tiles aside, and {rows.shape[0]:,} are too few; give a [validation] source")
    if not (aside.shape[0] and training.shape[0]):
        raise InputError(f"{who} sets {share:.0%} of the rows aside, and there are too few different ones for that")
    for_gate = _store_sample(context, aside, seed, context.path("gate.zarr"))
    tiles = {"tiles": list(rows.tiling.shape)} if isinstance(rows, TileRows) else {}  # others would hash otherwise
    return replace(split, training=training, for_gate=for_gate, unseen={"share": share, **tiles})


def _hold_out_files(files: FileCounts, share: float, seed: int) -> tuple[np.ndarray, list[str]]:
    """Hold out a seeded share of the files. Returns the edges of their rows, and the files."""
    paths = files.paths
    used = list(dict.fromkeys(path for path, count in zip(paths, files.counts, strict=True) if count))
    if len(used) < 2:
        raise InputError("[validation] files holds whole files out, and all rows come from one; give a source instead")
    count = min(max(round(share * len(used)), 1), len(used) - 1)
    held = [used[number] for number in np.sort(generator(seed, "files").permutation(len(used))[:count])]
    return _edges_of(files, held), held


def _edges_of(files: FileCounts, held: list[str]) -> np.ndarray:
    """Return where each stretch of these files' rows begins and ends."""
    wanted = set(map(_files.real, held))
    is_held = np.array([_files.real(path) in wanted for path in files.paths])
    return np.cumsum([0, *files.counts])[np.diff(is_held, prepend=False, append=False)]


def _capped_sample(rows: Rows, seed: int) -> Sample:
    return Sample(rows.shape, seed, min(rows.shape[0], MAX_HELD_OUT, 4 * sample_rows(rows.shape[1])), 0)


def _store_sample(context: StageContext, rows: Rows, seed: int, target: str) -> ShardRows:
    """Store a capped, shuffled sample of the rows, in a small dataset of its own."""
    sample = _capped_sample(rows, seed)
    if not context.checkpoints.sealed(target):
        create_rows(target, (sample.size, rows.shape[1]), rows.dtype.name)
        DaskEngine(context, rows).on_selection(sample, partial(_write, target))
        context.checkpoints.seal(target)
    return replace(ShardRows.of_dataset(target, rows.has_missing), stored_dtype=rows.stored_dtype)


def _write(target: str, rows: np.ndarray, threads: int) -> None:
    array, height = open_to_write(target), block_rows(rows.shape[1])
    for start in range(0, len(rows), height):  # Zarr would encode many chunks at once
        array[start : start + height] = rows[start : start + height]
