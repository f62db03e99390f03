"""The run file, and the estimators that it describes."""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from featcore._checks import InputError, check_choice, construct, unknown_key
from featcore._coding import CODERS
from featcore._estimator import Estimator
from featcore._learners import LEARNERS
from featcore._whitening import Whitening

T = TypeVar("T")

_NOT_IN_RUN_FILES = {
    "random_state": "set seed at the top of the run file",
    "n_jobs": "use --workers",
    "sparse_output": "codes are always stored sparse",
    "coder": "describe it in a [coder] section",
}


def _text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


Location = Annotated[str, Field(min_length=1), BeforeValidator(_text)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Patches(_Section):
    size: int = Field(8, ge=1)
    count: int | None = Field(None, ge=1)
    color: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size, self.size, 3) if self.color else (self.size, self.size)


class Settings(_Section):
    """A run file as an object: the same keys, with each section as a dict.

    Relative paths start from the current folder; in `from_file`, from the file's folder.
    """

    source: Annotated[list[Location], Field(min_length=1), BeforeValidator(_listed)]
    output: Location
    seed: int = Field(0, ge=0)
    dtype: Literal["float32", "float64"] = "float32"
    codes: bool = True
    mask_nan: bool = False
    allow_missing_chunks: bool = False
    patches: Patches | None = None
    whitening: dict[str, Any] | None = None
    learner: dict[str, Any] = {}
    coder: dict[str, Any] | None = None

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(_explain(error)) from None
        for name in ("whitening", "learner", "coder"):
            with in_section(name):
                for key in getattr(self, name) or {}:
                    _check_placed(key)
        self._whitening()
        self._learner()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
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

    def _anchored(self, folder: Path) -> Self:
        """With absolute paths, which mean the same to every worker."""
        learner = dict(self.learner)
        if isinstance(init := learner.get("init"), str | os.PathLike) and init not in ("rows", "dct"):
            learner["init"] = absolute(init, folder)
        source, output = [absolute(entry, folder) for entry in self.source], absolute(self.output, folder)
        return self.model_copy(update={"source": source, "output": output, "learner": learner})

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


def absolute(location: str | os.PathLike[str], folder: Path = Path()) -> str:
    text = os.fspath(location)
    if "://" in text:
        raise InputError(f"{text.split('://')[0]}:// locations cannot be used; give a path that every worker sees")
    if any(character < " " for character in text):
        raise InputError(f"the path {text!r} holds a control character; write paths with / or in single quotes")
    path = (folder / os.path.expanduser(text)).absolute()
    return str(path.resolve() if ".." in path.parts else path)  # after a link, ".." is not the folder before it


@contextmanager
def in_section(name: str) -> Iterator[None]:
    """Say which section of the run file a refusal is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"[{name}] {error}") from None


def _check_placed(key: str) -> None:
    """Catch the keys that look right, and would get a misleading message further on."""
    if key in _NOT_IN_RUN_FILES:
        raise InputError(f"{key} cannot be set here; {_NOT_IN_RUN_FILES[key]}")
    if key in Settings.model_fields:
        raise InputError(f"{key} goes at the top of the run file, above the first [section]")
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
        return where + unknown_key(key, (Patches if sections else Settings).model_fields)
    if first["type"] == "missing":
        return f"the key {key!r} is missing; it goes at the top, above the first [section]"
    if first["type"] in ("dict_type", "model_type"):
        return f"{key} must be a section, [{key}], not {first['input']!r}"
    return f"{where}{key} {first['msg'].split(' ', 1)[1]}, not {first['input']!r}"
