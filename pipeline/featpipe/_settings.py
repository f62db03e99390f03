"""The run file, and the estimators that it describes."""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, ValidationError

from featcore._checks import InputError, check_choice, construct, unknown_key
from featcore._coding import CODERS
from featcore._estimator import Estimator
from featcore._learners import LEARNERS
from featcore._storage import absolute, refuse_secret
from featcore._whitening import Whitening
from featpipe._formats.base import Options
from featpipe._sections import (
    SECTIONS,
    Csv,
    Gate,
    Location,
    Locations,
    Patches,
    Reading,
    RowKeys,
    Section,
    Slurm,
    Validation,
    WarmStart,
)

T = TypeVar("T")

_NOT_IN_RUN_FILES = {
    "random_state": "set seed at the top of the run file",
    "n_jobs": "use --workers",
    "sparse_output": "codes are always stored sparse",
    "coder": "describe it in a [coder] section",
}


class Settings(Section):
    """A run file as an object: the same keys, with each section as a dict.

    Relative paths start from the current folder; in `from_file`, from the file's folder.
    """

    source: Locations
    output: Location
    seed: int = Field(default=0, ge=0)
    dtype: Literal["float32", "float64"] = "float32"
    codes: bool = True
    mask_nan: bool = False
    allow_missing_chunks: bool = False
    skip_unreadable: bool = False
    array: str | None = Field(default=None, min_length=1)
    patches: Patches | None = None
    rows: RowKeys = RowKeys()
    csv: Csv = Csv()
    validation: Validation | None = None
    whitening: dict[str, Any] | None = None
    learner: dict[str, Any] = Field(default_factory=dict)
    coder: dict[str, Any] | None = None
    gate: Gate | None = None
    warm_start: WarmStart | None = None
    slurm: Slurm | None = None
    keep_versions: int | None = Field(default=None, ge=1)
    retry_minutes: float = Field(default=10, ge=0)

    def __init__(self, /, **values: Any) -> None:
        _refuse_secrets(values)  # first, since other messages repeat what was given
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(_explain(error)) from None
        for name in ("whitening", "learner", "coder"):
            with in_section(name):
                for key in getattr(self, name) or {}:
                    _check_placed(key)
        self._check_together()
        self._whitening()
        self._learner()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        refuse_secret(os.fspath(path))
        file = Path(path).expanduser()
        try:
            settings = cls(**tomllib.loads(file.read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise InputError(f"cannot read the run file {file}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError(f"{file} is not UTF-8 text; save it as UTF-8") from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{file} is not valid TOML: {error}") from None
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        return settings._anchored(file.parent)

    @classmethod
    def _of(cls, settings: "Settings | str | os.PathLike[str]") -> "Settings":
        return settings._anchored(Path()) if isinstance(settings, Settings) else cls.from_file(settings)

    def _anchored(self, folder: Path) -> Self:
        """With absolute paths, which mean the same to every worker."""
        learner = dict(self.learner)
        if isinstance(init := learner.get("init"), str | os.PathLike) and init not in ("rows", "dct"):
            learner["init"] = absolute(init, folder)
        source, output = [absolute(entry, folder) for entry in self.source], absolute(self.output, folder)
        validation = self.validation
        if validation and validation.source:
            validation = Validation(source=[absolute(entry, folder) for entry in validation.source], files=None)
        changes = {"source": source, "output": output, "learner": learner, "validation": validation}
        slurm = self.slurm and self.slurm.model_copy(update={"folder": absolute(self.slurm.folder, folder)})
        return self.model_copy(update={**changes, "slurm": slurm})

    def _check_together(self) -> None:
        if self.validation and (self.validation.source is None) == (self.validation.files is None):
            raise InputError("[validation] takes either a source, or files: the share of the files to hold out")
        if self.validation and "validation_fraction" in self.learner:
            raise InputError("[learner] validation_fraction has no effect beside [validation]; take one of them out")
        if self.warm_start and self.warm_start.max_epochs and self.learner.get("method") in ("pca", "ica", "rica"):
            raise InputError(f"[warm_start] max_epochs has no effect on the {self.learner['method']} learner")
        if self.warm_start and self.warm_start.max_epochs and "max_iter" in self.learner:
            raise InputError("[warm_start] max_epochs has no effect beside [learner] max_iter; take one of them out")
        if self.patches and self.patches.contrast_epsilon is not None and not self.patches.normalize_contrast:
            raise InputError("[patches] contrast_epsilon needs normalize_contrast = true")
        if self.patches and (keys := self.rows.model_dump(exclude_defaults=True, exclude={"norm_ratio"})):
            raise InputError(f"[rows] {min(keys)} is for a source of rows, and cannot go with [patches]")

    def _reading(self) -> Reading:
        keys = self.model_dump(include={"array", "mask_nan", "allow_missing_chunks", "skip_unreadable"})
        keys |= self.rows.model_dump(exclude={"norm_ratio"}) | self.csv.model_dump()
        return Reading(Options(**keys), np.dtype(self.dtype))

    def _whitening(self) -> Whitening | None:
        if self.whitening is None:
            return None
        with in_section("whitening"):
            return self._estimator(Whitening, self.whitening)

    def _learner(self) -> Estimator:
        with in_section("learner"):
            learner = self._estimator(*_chosen(LEARNERS, {"method": "dictionary", **self.learner}))
        if self.coder is not None:
            with in_section("coder"):
                if "coder" not in learner.get_params():
                    raise InputError(f"the {self.learner['method']} learner has no coder; take this section out")
                learner.set_params(coder=construct(*_chosen(CODERS, self.coder)))
        return learner

    def _estimator(self, kind: Any, arguments: Mapping[str, Any]) -> Any:
        estimator = construct(kind, arguments, _NOT_IN_RUN_FILES).set_params(random_state=self.seed)
        estimator._check_arguments()
        if reason := estimator._in_memory_only():
            raise InputError(reason)
        return estimator


@contextmanager
def in_section(name: str) -> Iterator[None]:
    """Say which section of the run file a refusal is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"[{name}] {error}") from None


def _refuse_secrets(value: Any) -> None:
    if isinstance(value, str):
        refuse_secret(value)
    elif isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            _refuse_secrets(inner)


def _home_of(key: str) -> str | None:
    """Where a key belongs that was put elsewhere."""
    if key in Settings.model_fields:
        return f"{key} goes at the top of the run file, above the first [section]"
    if key in WarmStart.SHARED:
        return f"{key} goes in [learner]"
    return next((f"{key} goes in [{name}]" for name, kind in SECTIONS.items() if key in kind.model_fields), None)


def _check_placed(key: str) -> None:
    """Catch the keys that look right, and would get a misleading message further on."""
    if key in _NOT_IN_RUN_FILES:
        raise InputError(f"{key} cannot be set here; {_NOT_IN_RUN_FILES[key]}")
    if key not in WarmStart.SHARED and (home := _home_of(key)):
        raise InputError(home)
    if key != "method" and difflib.get_close_matches(key.lower(), ["method"], cutoff=0.8):
        raise InputError(unknown_key(key, ["method"]))


def _chosen(kinds: Mapping[str, T], section: Mapping[str, Any]) -> tuple[T, dict[str, Any]]:
    arguments = dict(section)
    if "method" not in arguments:
        raise InputError(f"needs a method: one of {', '.join(map(repr, kinds))}")
    check_choice("method", method := arguments.pop("method"), kinds)
    return kinds[method], arguments


def _explain(error: ValidationError) -> str:
    # A mistyped key is also a missing one, and the typo is the cause.
    first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    *sections, key = [str(part) for part in first["loc"] if not isinstance(part, int)]
    where = "".join(f"[{section}] " for section in sections)
    if first["type"] == "extra_forbidden":
        return where + (
            _home_of(key) or unknown_key(key, (SECTIONS[sections[0]] if sections else Settings).model_fields)
        )
    if first["type"] == "missing":
        return f"{where}the key {key!r} is missing" + "; it goes at the top, above the first [section]" * (not where)
    if first["type"] in ("dict_type", "model_type"):
        return f"{key} must be a section, [{key}], not {first['input']!r}"
    given = "a table" if isinstance(first["input"], Mapping) else repr(first["input"])  # which may hold credentials
    return f"{where}{key} {first['msg'].split(' ', 1)[1]}, not {given}"
