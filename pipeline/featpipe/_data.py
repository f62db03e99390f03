"""A run's data: all rows, which are coded; those that train; and those that are only scored."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from featcore._checks import InputError
from featcore._contrast import Contrast, LevelledRows
from featcore._rows import Rows
from featcore._sampling import MAX_HELD_OUT
from featcore._storage import join
from featpipe import _split
from featpipe._checkpoints import Checkpoints
from featpipe._inputs import Input, PatchInput, RowInput
from featpipe._inputs.base import log
from featpipe._output import PATCHES
from featpipe._progress import Meter
from featpipe._sections import Reading
from featpipe._settings import Settings, in_section
from featpipe._sources import Source, find_source
from featpipe._split import Rule
from featpipe._stamps import fingerprint
from featpipe._workers import Workers

_GATE_SHARE = 0.05


class Stage(NamedTuple):
    name: str
    do: Callable[[Meter], None]
    work: str | None = None  # the name of its folder of checkpoints


Stages = Iterator[Stage]


def _find(entries: list[str], patches: bool) -> Source:
    if patches:
        return find_source(entries, True, "to use its rows as they are, take out the [patches] section")
    return find_source(entries, False, "add a [patches] section to the run file, with size = 8 for example")


def training_source(settings: Settings) -> tuple[Source, Source | None]:
    """And the validation's, if it has one. That may lie inside the other, which then goes without it."""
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


def _without_labels(reading: Reading) -> Reading:
    """Rows that are only scored need none."""
    options = reading.options
    if options.labels is None:
        return reading
    return reading._replace(options=replace(options, labels=None, ignore=[*(options.ignore or ()), options.labels]))


class Data:
    """Making it reads a few headers. `survey` reads the rest, and after `load` its rows are there."""

    training: Rows
    validation: Rows | None = None
    for_gate: Rows | None = None
    contrast: Contrast | None = None

    def __init__(self, settings: Settings) -> None:
        self._settings, reading, seed = settings, settings._reading(), settings.seed
        source, held = training_source(settings)
        self.cuts_patches = settings.patches is not None and not source.is_cut
        self.input: Input
        if settings.patches and self.cuts_patches:
            self.input = PatchInput(source, reading, settings.patches, seed)
        else:
            self.input = RowInput(source, reading, settings.patches)
            if self.input.outline and self.input.outline.shape[0] == 1:
                raise InputError(f"{source.files[0].path} is a single row; to cut a signal up, add a [patches] section")
        self._held: Input | None = None
        self.held_out: dict[str, Any] = {"by": "rows"}
        self.unseen: dict[str, Any] = {}  # says which rows were set aside `for_gate`
        if held:
            patches = self.input.form.patches if source.is_cut and self.input.form else settings.patches
            with in_section("validation"):
                if patches and not held.is_cut:
                    self._held = PatchInput(held, reading, patches, seed, MAX_HELD_OUT)
                else:
                    self._held = RowInput(held, _without_labels(reading), None)
            self._check_alike()

    @property
    def first_files(self) -> list[str]:
        return [each.source.files[0].path for each in (self.input, self._held) if each]

    def fingerprints(self) -> tuple[str, str | None]:
        """Of the source, and of the validation's."""
        return _fingerprint(self.input), _fingerprint(self._held) if self._held else None

    def survey(self, workers: Workers) -> Stages:
        if unread := [each for each in (self.input, self._held) if each and not each.is_surveyed]:

            def read_headers(meter: Meter) -> None:
                for each in unread:
                    each.survey(workers, meter)
                self._check_alike()

            yield Stage("headers", read_headers, "headers")

    def load(self, workers: Workers, key: str, *elsewhere: str) -> Stages:
        """Patches that were cut for the same ``key`` may have moved ``elsewhere``."""

        def load(meter: Meter) -> None:
            if isinstance(self.input, PatchInput):
                self.input.key = key
            self.input.load(workers, meter, _own(workers, PATCHES if self.cuts_patches else "rows.zarr"), *elsewhere)
            self.input.report()
            self.training = self.input.rows

        if name := self.input.stage:
            yield Stage(name, load, "rows")
        else:
            load(Meter.hidden())
        if self._settings.validation or self._settings.rows.norm_ratio or self._settings.gate:
            yield Stage("splitting", partial(self._split, workers), "splitting")

    def settle_contrast(self, workers: Workers) -> None:
        if patches := self.input.form and self.input.form.patches:
            self.contrast = _split.contrast_of(workers, self.training, patches, self._settings.seed)

    def follow(self, columns: list[str]) -> None:
        """Take columns of these names in this order, which is an earlier model's."""
        if isinstance(self.input, RowInput) and sorted(self.input.columns or ()) == sorted(columns):
            self.input.follow(tuple(columns), "the current model's source")
            self._check_alike()

    def levelled(self, rows: Rows) -> Rows:
        return rows if self.contrast is None else LevelledRows(rows, self.contrast)

    def _check_alike(self) -> None:
        mine, theirs = self.input, self._held
        if not (theirs and mine.outline and theirs.outline):
            return
        with in_section("validation"):
            if (width := theirs.outline.shape[1]) != mine.outline.shape[1]:
                raise InputError(f"its rows have {width:,} features, and the source's have {mine.outline.shape[1]:,}")
            rates = [each.form.sample_rate for each in (theirs, mine) if each.form and each.form.sample_rate]
            if len(set(rates)) > 1:
                raise InputError(f"its sample rate is {rates[0]:,} Hz, and the source's is {rates[1]:,} Hz")
            if isinstance(mine, RowInput) and isinstance(theirs, RowInput):
                theirs.follow(mine.columns, "the source")

    def _split(self, workers: Workers, meter: Meter) -> None:
        settings, rows, found = self._settings, self.input.rows, self.input.found
        rule = Rule(self._held_edges())
        self.training, validation = _split.subsets(workers, rows, [rule, replace(rule, held=True)])
        if not self.training.shape[0]:
            raise InputError("[validation] source holds all of the files that the patches were cut from")
        if settings.rows.norm_ratio:
            meter.set(0, self.training.shape[0] + rows.shape[0])
            norms = _split.usual_norms(workers, self.training, settings.rows.norm_ratio, settings.seed)
            rule = replace(rule, norms=norms)
            self.training, validation = _split.subsets(workers, rows, [rule, replace(rule, held=True)])
            found |= {"outliers": rows.shape[0] - self.training.shape[0] - validation.shape[0], "norms": list(norms)}
            log.info("splitting: %s rows have a norm outside %.4g to %.4g", f"{found['outliers']:,}", *norms)
        held: Rows = validation
        if self._held:
            with in_section("validation"), workers.keeping(Checkpoints(_own(workers, "validation"))):
                self._held.load(workers, meter, _own(workers, "rows.zarr"))
                self._held.report()
            self.held_out = {"by": "source", "source": self._held.found}
            held = _split.subsets(workers, self._held.rows, [replace(rule, edges=rule.edges[:0])])[0]
        if settings.validation:
            if not held.shape[0]:
                raise InputError("[validation] has no row whose norm is within [rows] norm_ratio of the usual one")
            meter.set(0, 0)
            self.validation = _split.gather_validation(workers, held, settings.seed, _own(workers, "validation.zarr"))
        if self._held:
            self.for_gate = self.validation
        elif settings.gate:
            self._set_aside(workers, meter, rule)

    def _held_edges(self) -> np.ndarray:
        validation, edges = self._settings.validation, np.empty(0, np.int64)
        if validation and validation.files:
            edges, files = _split.hold_out_files(self.input.first_files(), validation.files, self._settings.seed)
            self.held_out = {"by": "files", "files": files}
        if self._held and self.input.source.is_cut:  # some of its patches may be from the validation's files
            edges = _split.edges_of(self.input.first_files(), self._held.first_paths())
        return edges

    def _set_aside(self, workers: Workers, meter: Meter, rule: Rule) -> None:
        """The gate's rows go by their values, so they stay out of training when rows are added or moved."""
        rows, share = self.input.rows, min(_GATE_SHARE, MAX_HELD_OUT / self.training.shape[0])
        meter.set(0, rows.shape[0])
        rules = [replace(rule, lots=lots) for lots in ((math.nextafter(share, 1), 1.0), (0.0, share))]
        self.training, aside = _split.subsets(workers, rows, rules)
        if not (aside.shape[0] and self.training.shape[0]):
            raise InputError(
                f"[gate] sets {share:.0%} of the rows aside, and there are too few different ones for that"
            )
        self.for_gate = _split.gather_validation(workers, aside, self._settings.seed, _own(workers, "gate.zarr"))
        self.unseen = {"share": share}


def _fingerprint(of: Input) -> str:
    return fingerprint([file.path for file in of.source.files])


def _own(workers: Workers, name: str) -> str:
    """A place in the present stage's folder."""
    return join(workers.checkpoints.folder or "", name)
