"""A run's sources: the one that it learns from, and the validation's if it has one."""

import os
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from featcore import _files
from featcore._base import InputError
from featcore._engine import MAX_HELD_OUT
from featcore._learners import model_files, takes_signals
from featpipe._base import log
from featpipe._config import ReadSettings, Settings, Units, in_section, learner_of, read_settings
from featpipe._data import Input, PatchInput, RowInput, SignalInput, Source, find_source, shards_of
from featpipe._storage import MODEL, SourceState, blaming_changes


class InputStates(NamedTuple):
    """Holds the state of all files that a run reads, from before it read any."""

    source: SourceState
    validation: SourceState  # of no files, if it has no source of its own
    models: SourceState  # of the model files that the learner's arguments name


@dataclass(frozen=True)
class RunInputs:
    """Holds the two inputs, which have been checked against each other, and the state that their files were in."""

    main: Input
    validation: Input | None
    states: InputStates

    @classmethod
    def open(cls, settings: Settings) -> Self:
        """Find the files, and read and check the first headers."""
        (source, held), options = training_source(settings), read_settings(settings).options
        source, held = shards_of(source, options), held and shards_of(held, options)
        models = [_model_file(path) for path in model_files(learner_of(settings)).values()]
        states = InputStates(source.state(), held.state() if held else SourceState.of([]), SourceState.of(models))
        with blaming_changes(states):
            return cls(*_open_both(settings, source, held), states).matched()

    def matched(self) -> Self:
        """Refuse validation rows that are unlike the others, and put their columns in the others' order."""
        main, validation = self.main, self.validation
        if not (validation and main.planned_rows and validation.planned_rows):
            return self
        with in_section("validation"):
            validation = validation.cut_like(main)
            assert validation.planned_rows
            theirs, mine = validation.planned_rows.shape[1], main.planned_rows.shape[1]
            if theirs != mine:
                raise InputError(f"its rows have {theirs:,} features, and the source's have {mine:,}")
            specs = validation.patch_spec, main.patch_spec
            rates = [spec.sample_rate for spec in specs if spec and spec.sample_rate]
            if len(set(rates)) > 1:
                raise InputError(
                    f"its sample rate is {rates[0]:,} Hz, and the source's is {rates[1]:,} Hz; resample to one rate"
                )
            return replace(self, validation=validation.in_column_order(main.columns, "the source"))

    @property
    def cuts_patches(self) -> bool:
        return isinstance(self.main, PatchInput)

    @property
    def has_all_headers(self) -> bool:
        return all(each.has_all_headers for each in self._present)

    @property
    def first_files(self) -> list[str]:
        """The first readable file of each source, which every worker must see."""
        return [each.first_file for each in self._present]

    @property
    def extensions(self) -> dict[str, str]:
        """The names and versions of the other packages whose readers the files need."""
        return {name: version for each in self._present for name, version in each.source.extensions.items()}

    def in_column_order(self, columns: list[str]) -> Self:
        """Reorder the columns to match an earlier model's, if they have the same names."""
        if sorted(self.main.columns) != sorted(columns):
            return self
        return replace(self, main=self.main.in_column_order(columns, "the current model's source")).matched()

    @property
    def _present(self) -> list[Input]:
        return [each for each in (self.main, self.validation) if each]


def _open_both(settings: Settings, source: Source, held: Source | None) -> tuple[Input, Input | None]:
    reading, seed = read_settings(settings), settings.seed
    main: Input
    if settings.patches and takes_signals(learner_of(settings)):
        main = SignalInput.open(source, reading, settings.patches)
    elif settings.patches and not source.is_cut:
        main = PatchInput.open(source, reading, settings.patches, seed)
    else:
        main = RowInput.open(source, reading, settings.patches)
        if main.planned_rows and main.planned_rows.shape[0] == 1:
            raise InputError(f"{source.files[0].path} is a single row; to cut a signal up, add a [patches] section")
    with in_section("units"):
        _check_units(settings.units or Units(), main)
    if held is None:
        return main, None
    patches = main.patch_spec.patches if source.is_cut and main.patch_spec else settings.patches
    validation: Input
    with in_section("validation"):
        if isinstance(main, SignalInput):
            validation = SignalInput.open(held, reading, main.patches)
        elif patches and not held.is_cut:
            validation = PatchInput.open(held, reading, patches, seed, MAX_HELD_OUT)
        else:
            validation = RowInput.open(held, _without_labels(reading), None)
    return main, validation


def _check_units(units: Units, given: Input) -> None:
    """Refuse keys that do not describe such rows."""
    if given.planned_rows is None:
        return
    spec, width = given.patch_spec, given.planned_rows.shape[1]
    channels = spec.channels if spec else 1
    if spec and units.sample_rate and spec.sample_rate not in (None, units.sample_rate):
        raise InputError(
            f"sample_rate is {units.sample_rate:,} Hz, and the files say {spec.sample_rate:,} Hz; "
            "leave it out to use theirs"
        )
    if spec and units.sample_rate and (len(spec.shape) - (channels > 1) > 1 or channels == width):
        held = "single spectra" if channels == width else "patches of images or volumes"
        raise InputError(f"sample_rate is for windows of a signal, and these rows are {held}; take it out")
    if units.channels and len(units.channels) != channels:
        raise InputError(
            f"channels has {len(units.channels)} names, and a row has {channels} channel{'s' * (channels > 1)}"
        )
    if (units.bands or units.band_name) and (units.sample_rate or (spec and channels != width)):
        raise InputError("bands and band_name are for rows that each are one spectrum")
    if units.bands and len(units.bands) not in (2, width):
        raise InputError(f"bands must give the first and the last, or all {width:,}, not {len(units.bands):,}")


def _find(entries: list[str], patches: bool) -> Source:
    if patches:
        return find_source(entries, True, "to use its rows as they are, take out the [patches] section")
    return find_source(entries, False, "add a [patches] section to the run file, with size = 8 for example")


def training_source(settings: Settings) -> tuple[Source, Source | None]:
    """Find the source, and the validation's if there is one.

    That may lie inside the source, which then goes without it.
    """
    source = _find(settings.source, settings.patches is not None)
    if not (settings.validation and settings.validation.source):
        return source, None
    with in_section("validation"):
        validation = _find(settings.validation.source, settings.patches is not None or source.is_cut)
        rest = source.without(validation)
        if not rest.files:
            raise InputError("source holds all of the files that the run is to learn from")
    if shared := len(source.files) - len(rest.files):
        log.info("%s files of the source are the validation's, and are left to it", f"{shared:,}")
    return rest, validation


def _without_labels(reading: ReadSettings) -> ReadSettings:
    """Ignore the labels' column, since rows that are only scored need none."""
    options = reading.options
    if options.labels is None:
        return reading
    ignore = [*(options.ignore or ()), *options.label_list]
    return reading._replace(options=replace(options, labels=None, ignore=ignore))


def _model_file(path: str | os.PathLike[str]) -> str:
    """Return the file that a model's path stands for. A run's output folder holds much else that changes."""
    location = _files.absolute(path)
    return _files.join(location, MODEL) if _files.kind_of(location) == "folder" else location
