"""What ``encode`` and ``report`` both start from: a finished model, and a source that gives rows which it can code."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from featcore import _files
from featcore._base import InputError, withholding
from featcore._coding import package_of_coder
from featcore._engine import Rows
from featcore._model import Model, as_model, check_rows, patch_mismatch, takes_missing
from featpipe._base import log
from featpipe._cluster import Workers, check_workers, shown_stage
from featpipe._config import ReadOptions, ReadSettings, Settings, as_settings, read_settings
from featpipe._data import (
    Dataset,
    Input,
    PatchInput,
    PatchSpec,
    RowInput,
    SequencesError,
    Source,
    find_source,
    load_in_stages,
    shards_of,
)
from featpipe._scoring import warn_of_outliers
from featpipe._storage import SourceState, blaming_changes
from featpipe._versions import TrainedModel, is_among_sources, treats_contrast_alike

ROWS = "rows"
"""The dataset in the scratch folder, if the source has to be cut or copied."""


@dataclass(frozen=True)
class ModelAndRows:
    model: Model
    run_metrics: dict[str, Any]  # of the model's run, if they lie beside its file
    settings: Settings | None
    source: Input
    state: SourceState  # of its files, before any was read

    @classmethod
    def open(
        cls,
        trained: TrainedModel,
        source: str | os.PathLike[str],
        settings: Settings | str | os.PathLike[str] | None,
        mask_nan: bool,
        allow_missing_chunks: bool,
    ) -> Self:
        """Read the first headers, and refuse rows that the model cannot code."""
        as_model(trained.whole)  # which refuses a convolutional one
        entry = _files.absolute(source)
        refusals = []
        for keys in _ways_to_read(trained, entry) if settings is None else [as_settings(settings)]:
            try:
                given = cls._read_by(trained, entry, keys, mask_nan, allow_missing_chunks)
            except InputError as error:
                refusals.append(error)
                continue
            if refusals and given.cuts_patches:
                log.info("%s is cut into patches, as the model's run did, since it is not rows: %s", entry, refusals[0])
            return given
        raise refusals[0]

    @classmethod
    def _read_by(
        cls, trained: TrainedModel, source: str, keys: Settings | None, mask_nan: bool, allow_missing_chunks: bool
    ) -> Self:
        loaded, metrics = trained.model, trained.metrics
        options, dtype = read_settings(keys) if keys else (ReadOptions(), loaded.atoms.dtype)
        options = replace(
            options,
            mask_nan=options.mask_nan or bool(mask_nan),
            allow_missing_chunks=options.allow_missing_chunks or bool(allow_missing_chunks),
        )
        found = shards_of(_find(source, keys), options)
        with blaming_changes([state := found.state()]):
            reading = ReadSettings(options, np.result_type(dtype, loaded.atoms))
            try:
                rows = _ready_rows(source, keys, reading, loaded) or _open(found, keys, reading)
            except SequencesError as error:
                if not keys and (own := trained.reading) and own.rows.flatten:
                    with suppress(InputError):
                        return cls._read_by(trained, source, own, mask_nan, allow_missing_chunks)
                if keys or error.may_be_masked or not (flat := _flattened(found, reading, loaded)):
                    raise
                rows = flat
        names = loaded.settings.get("patches", {}).get("channel_names") if isinstance(rows, PatchInput) else None
        if columns := names or loaded.columns or metrics.get("source", {}).get("columns"):  # all that an older one has
            rows = rows.in_column_order(columns, "the model's source")
        given = cls(loaded, metrics, keys, rows, state)
        if rows.planned_rows:
            given._check(rows.planned_rows, rows.patch_spec)
        return given

    @property
    def cuts_patches(self) -> bool:
        return isinstance(self.source, PatchInput)

    def load(self, workers: Workers, scratch: str) -> tuple[Workers, Dataset]:
        """Check the workers, and make the rows readable, through the folder ``scratch`` if they need a copy.

        It warns of rows whose norms the model did not train on.
        """
        extensions = package_of_coder(self.model.coder) | self.source.source.extensions
        workers = check_workers(workers, [self.source.first_file, scratch], extensions)
        with withholding(*[] if takes_missing(self.model) else ["mask_nan"]):
            dataset = load_in_stages(self.source, workers, _files.join(scratch, ROWS))
        self._check(dataset.rows, dataset.patch_spec)
        if norms := self.model.norm_range or self.run_metrics.get("source", {}).get("norms"):
            with shown_stage(workers, "norms") as context:
                warn_of_outliers(context, dataset.rows, (norms[0], norms[1]))
        return workers, dataset

    def _check(self, rows: Rows, patches: PatchSpec | None) -> None:
        if mismatch := patch_mismatch(self.model, patches.described() if patches else None):
            raise InputError(f"the model does not suit the source: {mismatch}")
        check_rows(self.model, rows)
        asked = self.settings.patches if self.settings and self.cuts_patches else None
        if asked and not treats_contrast_alike(self.model, asked, only_given=True):
            raise InputError(
                "[patches] treats their mean or contrast in another way than the model does; "
                f"take {' and '.join(sorted(asked.model_fields_set & set(asked.CONTRAST_KEYS)))} out"
            )


def _ways_to_read(trained: TrainedModel, entry: str) -> list[Settings | None]:
    """List the keys to read a source by without a run file, in the order to try them. None takes its rows as they are.

    The run's own keys come first for its own files, and for what cannot be rows as it is. Other files may have been
    prepared since, and a key such as ``skip_lines`` would then drop rows without a word.
    """
    own, summary = trained.reading, trained.source_summary
    patches = trained.patches or trained.patches_by_shape()
    if patches and not _holds_rows(entry):
        base = own.model_dump(include={"seed", "dtype", "array", "mask_nan"}) if own and trained.patches else {}
        return [Settings(source=entry, output=entry, patches=patches, **base)]
    if own is None or (own.patches and not trained.patches):
        return [None]
    if is_among_sources(entry, own):
        return [own, None]
    # Rows of the wrong width must not pass for an image, unless the run's images were arrays too.
    return [None] if summary.get("photos") or summary.get("sample_rate") or own.rows.flatten else [None, own]


def _holds_rows(entry: str) -> bool:
    """Say whether a source may be rows, which photos and sound are not. Any other fault is left to be found again."""
    with suppress(InputError):
        files = find_source([entry], True, "").files
        return not any(file.reader and file.reader.family in ("photos", "sound") for file in files)
    return True


def _find(entry: str, settings: Settings | None) -> Source:
    if settings and settings.patches:
        return find_source([entry], True, "to use its rows as they are, take out the [patches] section")
    advice = "cut them with a run file that has a [patches] section, or name a run's patches.zarr"
    return find_source([entry], False, advice)


def _ready_rows(
    source: str | os.PathLike[str], settings: Settings | None, reading: ReadSettings, model: Model
) -> Input | None:
    """Open patches that were cut elsewhere: arrays as wide as the model's rows, other than the run file's source."""
    entry = _files.absolute(source)
    if settings and settings.patches and not is_among_sources(entry, settings):
        with suppress(InputError):
            rows = RowInput.open(find_source([entry], False, ""), reading, None)
            return rows if rows.planned_rows and rows.planned_rows.shape[1] == model.n_features else None
    return None


def _flattened(source: Source, reading: ReadSettings, model: Model) -> Input | None:
    """Open sequences without a run file, if the model is one of rows, and as wide as their last axis."""
    if not model.settings.get("patches"):
        with suppress(InputError):
            rows = RowInput.open(source, reading._replace(options=replace(reading.options, flatten=True)), None)
            return rows if rows.planned_rows and rows.planned_rows.shape[1] == model.n_features else None
    return None


def _open(source: Source, settings: Settings | None, reading: ReadSettings) -> Input:
    """Open a source as rows, or to be cut as the run file says. It may hold fewer patches than the run's ``count``."""
    if source.is_cut or not (settings and settings.patches):
        return RowInput.open(source, reading, None)
    return PatchInput.open(source, reading, settings.patches, settings.seed, settings.patches.count)
