"""The run file, and the estimators that it describes."""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationError

from featcore import _files
from featcore._base import InputError, MissingEntryError, add_context, unknown_key
from featcore._coding import CODERS, coder_from_run_file
from featcore._learners import (
    DEFAULT_LEARNER,
    LEARNERS,
    Estimator,
    Whitening,
    can_warm_start,
    fills_in,
    learns_with_gaps,
    model_files,
    takes_signals,
)
from featcore._torch import NATIVE, check_device
from featpipe._config.methods import NOT_IN_RUN_FILES, accepted_keys, choose_method, make_estimator
from featpipe._config.reading import ReadOptions, ReadSettings
from featpipe._config.sections import (
    SECTIONS,
    Csv,
    Gate,
    Location,
    Locations,
    Patches,
    RowKeys,
    Section,
    Slurm,
    Units,
    Validation,
    WarmStart,
    in_section,
)
from featpipe._config.signals import signal_patches

_NOT_WITH_PATCHES = "is for a source of rows, and cannot go with [patches]"


class Settings(Section):
    """The settings of a run. It takes a run file's keys as keyword arguments, with each section as a dict.

    Relative paths are resolved against the current directory, or in `from_file` against the run file's folder.
    """

    source: Locations
    """The data: a folder, file, glob or URL, or a list of them."""
    output: Location
    """Where the results go: a new or empty folder, or an earlier run's. It may be a path or a URL."""
    seed: int = Field(default=0, ge=0)
    """Fixes every random choice."""
    dtype: Literal["float32", "float64"] = "float32"
    """The type to compute in, ``"float32"`` or ``"float64"``. The run warns if float32 would erase a feature's
    variation."""
    codes: bool = True
    """Whether to store the code of every row."""
    mask_nan: bool = False
    """Treat NaN as a missing value, and not as an error. A dictionary and PCA accept missing values, and so does
    any learner after a whitening that fills them in."""
    allow_missing_chunks: bool = False
    """Read the absent chunks of a Zarr or HDF5 array as its fill value. Zarr does not write a chunk that holds only
    the fill value, and such a gap looks just like a lost chunk."""
    skip_unreadable: bool = False
    """Skip damaged files, and list them in the metrics. Otherwise the first one stops the run."""
    array: str | None = Field(default=None, min_length=1)
    """Which array to read from a file that holds several, or which signals from a recording. By default, the only
    candidate."""
    patches: Patches | None = None
    rows: RowKeys = RowKeys()
    csv: Csv = Csv()
    units: Units | None = None
    validation: Validation | None = None
    whitening: dict[str, Any] | None = None
    learner: dict[str, Any] = Field(default_factory=dict)
    coder: dict[str, Any] | None = None
    gate: Gate | None = None
    warm_start: WarmStart | None = None
    slurm: Slurm | None = None
    keep_versions: int | None = Field(default=None, ge=1)
    """How many versions to keep. By default, all."""
    gram_limit: int | None = Field(default=None, ge=0)
    """The most bytes that the atoms' Gram matrix may take. By default, a quarter of the smallest worker's memory,
    and at least 512 MiB."""
    retry_minutes: float = Field(default=10, ge=0)
    """How long to wait, without progress, for a store or a cluster that is away."""
    copies: Location | None = None
    """A folder in which several runs share their converted copy of a source, such as CSV or Parquet. By default
    each run keeps its own in its output."""
    device: str = NATIVE
    """Where to compute: ``"cpu"``, or a GPU such as ``"cuda"``."""

    def __init__(self, /, **values: Any) -> None:
        _refuse_secrets(values)  # first, since other messages repeat what was given
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(_explain(error, values)) from None
        for name in ("whitening", "learner", "coder"):
            with in_section(name):
                _check_placed(name, values)
        self._check_together()
        _check_unmixing(whitening_of(self), learner := learner_of(self))
        self._check_warm_start(learner)
        if takes_signals(learner):
            super().__init__(**values | {"patches": signal_patches(self.model_dump(exclude_unset=True), learner)})

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read and validate a TOML run file, and return its `Settings`."""
        with _keys_in(path) as (file, keys):
            settings = cls(**keys)
        return settings._anchored(file.parent)

    def _anchored(self, folder: Path) -> Self:
        """Return the settings with absolute paths, which mean the same to every worker."""
        files = model_files(learner_of(self))
        learner = {key: _files.absolute(each, folder) if key in files else each for key, each in self.learner.items()}
        source, output = [_files.absolute(entry, folder) for entry in self.source], _files.absolute(self.output, folder)
        validation = self.validation
        if validation and validation.source:
            validation = Validation(source=[_files.absolute(entry, folder) for entry in validation.source], files=None)
        changes = {"source": source, "output": output, "learner": learner, "validation": validation}
        slurm = self.slurm and self.slurm.model_copy(update={"folder": _files.absolute(self.slurm.folder, folder)})
        copies = self.copies and _files.absolute(self.copies, folder)
        if copies and _files.is_within(copies, output):
            raise InputError(f"copies is a folder that several runs share, so it cannot be in the output, {output}")
        return self.model_copy(update={**changes, "slurm": slurm, "copies": copies})

    def _check_together(self) -> None:
        check_device(self.device)
        if self.validation and (self.validation.source is None) == (self.validation.files is None):
            raise InputError("[validation] takes either a source, or files: the share of the files to hold out")
        if self.validation and "validation_fraction" in self.learner:
            raise InputError("[learner] validation_fraction has no effect beside [validation]; take one of them out")
        if self.patches and self.patches.contrast_epsilon is not None and not self.patches.normalize_contrast:
            raise InputError("[patches] contrast_epsilon needs normalize_contrast = true")
        if self.patches and (keys := self.rows.model_dump(exclude_defaults=True, exclude={"norm_ratio"})):
            raise InputError(f"[rows] {min(keys)} {_NOT_WITH_PATCHES}")

    def _check_warm_start(self, learner: Estimator) -> None:
        if self.warm_start is None:
            return
        with in_section("warm_start"):
            if not can_warm_start(learner):
                raise InputError(f"the {learner_method(self)} learner cannot go on from a model; take this section out")
            if self.warm_start.max_epochs and "max_epochs" not in learner.get_params():
                raise InputError(f"max_epochs has no effect on the {learner_method(self)} learner")
            if self.warm_start.max_epochs and "max_iter" in self.learner:
                raise InputError("max_epochs has no effect beside [learner] max_iter; take one of them out")


def _check_unmixing(whitening: Whitening | None, learner: Estimator) -> None:
    keys = learner.get_params()
    is_unmixing = keys.get("coder__sum_to_one") or (isinstance(keys.get("init"), str) and keys["init"] == "extremes")
    if whitening and whitening.center and is_unmixing and keys.get("positive_atoms"):
        raise InputError("[whitening] centres the rows, which non-negative atoms cannot then make up; take it out")


@contextmanager
def _keys_in(path: str | os.PathLike[str]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Parse a run file, and name it in any refusal of its keys."""
    _files.refuse_secret(os.fspath(path))
    file = Path(path).expanduser()
    if os.path.isdir(file):  # which never raises, unlike Path.is_dir
        raise InputError(f"{file} is a folder, not a run file; featcore init drafts one for a folder", path=str(file))
    try:
        keys = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the run file {file}: {error.strerror}", path=str(file)) from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as UTF-8", path=str(file)) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not valid TOML: {error}", path=str(file)) from None
    try:
        yield file, keys
    except InputError as error:
        add_context(error, f"{file}: ")
        error.path = error.path or str(file)
        raise


def output_named_in(path: str | os.PathLike[str]) -> str:
    """Return a run file's output, even where the package of its learner or its coder is not installed."""
    with _keys_in(path) as (file, keys), suppress(MissingEntryError):
        Settings(**keys)  # which checks the output before it looks for any entry
    return _files.absolute(keys["output"], file.parent)


def as_settings(given: Settings | str | os.PathLike[str]) -> Settings:
    """Return the settings of a run file, or the given ones, with absolute paths."""
    return given._anchored(Path()) if isinstance(given, Settings) else Settings.from_file(given)


def read_settings(settings: Settings) -> ReadSettings:
    """Gather the keys that say how files are read."""
    keys = settings.model_dump(include={"array", "mask_nan", "allow_missing_chunks", "skip_unreadable"})
    keys |= settings.rows.model_dump(exclude={"norm_ratio"}) | settings.csv.model_dump()
    return ReadSettings(ReadOptions(**keys), np.dtype(settings.dtype))


def units_of(settings: Settings) -> dict[str, Any]:
    """Return the given keys of ``[units]``, as a section of a model's settings."""
    keys = settings.units.model_dump(exclude_none=True) if settings.units else {}
    return {"units": keys} if keys else {}


def whitening_of(settings: Settings) -> Whitening | None:
    """Make the estimator of ``[whitening]``."""
    with in_section("whitening"):
        return None if settings.whitening is None else make_estimator(Whitening, settings.whitening, settings.seed)


def learner_method(settings: Settings) -> str:
    return settings.learner.get("method", DEFAULT_LEARNER)


def learner_of(settings: Settings) -> Estimator:
    """Make the estimator of ``[learner]``, with the coder of ``[coder]``."""
    with in_section("learner"):
        kind, arguments = choose_method(LEARNERS, {"method": DEFAULT_LEARNER, **settings.learner})
        learner = make_estimator(kind, arguments, settings.seed)
    if takes_signals(learner) and settings.patches and "size" in settings.patches.model_fields_set:
        learner.set_params(size=settings.patches.size)
    if settings.coder is not None:
        with in_section("coder"):
            if takes_signals(learner):
                raise InputError("a convolutional learner codes by its own lasso; give alpha and positive in [learner]")
            if "coder" not in learner.get_params():
                raise InputError(f"the {learner_method(settings)} learner has no coder; take this section out")
            learner.set_params(coder=coder_from_run_file(*choose_method(CODERS, settings.coder)))
    return learner


def refused_settings(settings: Settings) -> list[str]:
    """List the settings that a reader may advise, and that this run's whitening or learner would then refuse."""
    method, whitening = learner_method(settings), whitening_of(settings)
    takes_missing = not LEARNERS.is_built_in(method) or learns_with_gaps(learner_of(settings))
    is_filled_in = whitening is not None and fills_in(whitening)
    return [] if takes_missing or is_filled_in else ["mask_nan"]


def extensions_of(settings: Settings) -> dict[str, str]:
    """Return the names and versions of the other packages that the learner and the coder come from."""
    return LEARNERS.package_of(learner_method(settings)) | CODERS.package_of((settings.coder or {}).get("method", ""))


def _refuse_secrets(value: Any) -> None:
    if isinstance(value, str):
        _files.refuse_secret(value)
    elif isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            _refuse_secrets(inner)


def _home_of(key: str, values: Mapping[str, Any]) -> str | None:
    """Say where a key belongs that was put elsewhere, or that it belongs nowhere in a run file with these values."""
    learner = values.get("learner")
    of_learner = accepted_keys("learner", learner if isinstance(learner, Mapping) else {})
    if of_learner and key in ("coder", *WarmStart.SHARED) and key not in of_learner:
        return f"this learner takes no {key}; take it out"
    if key in RowKeys.model_fields and key != "norm_ratio" and values.get("patches") is not None:
        return f"{key} {_NOT_WITH_PATCHES}"
    if key == "coder":
        return f"coder cannot be set here; {NOT_IN_RUN_FILES[key]}"
    if key in Settings.model_fields:
        return f"{key} goes at the top of the run file, above the first [section]"
    if key in WarmStart.SHARED:
        return f"{key} goes in [learner]"
    return next((f"{key} goes in [{name}]" for name, kind in SECTIONS.items() if key in kind.model_fields), None)


def _check_placed(name: str, values: Mapping[str, Any]) -> None:
    """Catch the keys that look right, and would get a misleading message further on."""
    section = values.get(name) or {}
    accepted = accepted_keys(name, section)
    for key in section:
        if key in NOT_IN_RUN_FILES and not (name == "coder" and key in accepted):
            plain = f"{key} cannot be set here; {NOT_IN_RUN_FILES[key]}"
            raise InputError(_home_of(key, values) or plain)
        if key in accepted:
            continue
        if key not in WarmStart.SHARED and (home := _home_of(key, values)):
            raise InputError(home)
        if key != "method" and difflib.get_close_matches(key.lower(), ["method"], cutoff=0.8):
            raise InputError(unknown_key(key, ["method"]))


def _explain(error: ValidationError, values: Mapping[str, Any]) -> str:
    # A mistyped key is also a missing one, and the typo is the cause.
    first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    *sections, key = [str(part) for part in first["loc"] if not isinstance(part, int)]
    where = "".join(f"[{section}] " for section in sections)
    if first["type"] == "extra_forbidden":
        return where + (
            _home_of(key, values) or unknown_key(key, (SECTIONS[sections[0]] if sections else Settings).model_fields)
        )
    if first["type"] == "missing":
        return f"{where}the key {key!r} is missing" + "; it goes at the top, above the first [section]" * (not where)
    if first["type"] in ("dict_type", "model_type"):
        return f"{key} must be a section, [{key}], not {first['input']!r}"
    given = "a table" if isinstance(first["input"], Mapping) else repr(first["input"])  # which may hold credentials
    return f"{where}{key} {first['msg'].split(' ', 1)[1]}, not {given}"
