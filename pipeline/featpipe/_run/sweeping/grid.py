"""The grid of a sweep, and the settings of each of its trials."""

import math
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from featcore._base import InputError, add_context, check_count
from featcore._learners import Whitening
from featpipe._config import Settings, accepted_keys, as_settings
from featpipe._report import settings_text
from featpipe._storage import digest

Grid = Mapping[str, Sequence[Any]]

MAX_TRIALS = 1_024

_SECTIONS = ("learner", "coder", "whitening")


@dataclass(frozen=True)
class Trial:
    changes: dict[str, Any]  # one value for each key of the grid
    settings: Settings  # with the run file's own seed, by which the rows are cut and split
    seed: int  # the learner's

    @property
    def file_name(self) -> str:
        """Name its model by its values, and by their digest too where those do not suit a file's name."""
        plain = ",".join(f"{key}={value}" for key, value in self.changes.items())
        safe = re.sub(r"[^\w=,.+-]", "_", plain, flags=re.ASCII)[:200]
        return f"{safe}{'' if safe == plain else '-' + digest(self.changes)}.safetensors"


def parse_grid(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """Parse texts such as ``coder.n_nonzero=8,32``. Values are TOML's, and a word needs no quotes."""
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, _, text = map(str.strip, assignment.partition("="))
        if not text:
            raise InputError(f"--set takes a key and its values, such as coder.n_nonzero=8,32, not {assignment!r}")
        if key in grid:
            raise InputError(f"--set names {key} twice; give all of its values at once, with commas")
        found = _as_toml(f"[{text}]")
        grid[key] = found if isinstance(found, list) else [_as_toml(word.strip()) for word in text.split(",")]
    return grid


def _as_toml(text: str) -> Any:
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text.lower() if text in ('True', 'False') else re.sub('^[.]', '0.', text)}")[
            "value"
        ]
    return text


def trials_of(settings: Settings, grid: Grid) -> list[Trial]:
    """List every combination, with the last key changing fastest, and check each one's settings."""
    if not isinstance(grid, Mapping) or not grid:
        raise InputError("a sweep needs at least one key with its values, such as learner.n_components")
    lists = {key: _checked_values(key, values, settings) for key, values in grid.items()}
    if (count := math.prod(map(len, lists.values()))) > MAX_TRIALS:
        raise InputError(f"the grid has {count:,} combinations, and the limit is {MAX_TRIALS:,}")
    return [_trial(settings, dict(zip(lists, values, strict=True))) for values in product(*lists.values())]


def _checked_values(key: str, values: Any, settings: Settings) -> list[Any]:
    section, _, name = str(key).partition(".")
    if key != "seed" and not (section in _SECTIONS and name):
        if meant := [f"{each}.{key}" for each in _SECTIONS if key in _keys_of(each, getattr(settings, each))]:
            raise InputError(f"a sweep needs each key's section: for {key}, write {' or '.join(meant)}")
        raise InputError(
            f"a sweep cannot vary {key}: it takes seed, and keys such as learner.n_components of "
            f"{', '.join(_SECTIONS)}. Any other would change the rows, and their errors could not be compared"
        )
    if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray) or not len(values):
        raise InputError(f"{key} needs a list of at least one value, not {values!r}")
    if len(values) > MAX_TRIALS:
        raise InputError(f"{key} has {len(values):,} values, and the limit is {MAX_TRIALS:,}")
    values = [each.item() if isinstance(each, np.generic) else each for each in values]
    if twice := [each for at, each in enumerate(values) if each in values[:at]]:
        raise InputError(f"{key} has the value {twice[0]!r} twice")
    return values


def _keys_of(name: str, section: Mapping[str, Any] | None) -> set[str]:
    """Return the keys that a section takes with its method. One that the run file leaves out is not suggested."""
    if name == "whitening":
        return set() if section is None else set(Whitening().get_params())
    return {"method", *accepted_keys(name, section or {})}


def _for_other_methods(keys: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the run file's keys that are for its own learner or coder, and that a swept method does not take."""
    keys = dict(keys)
    for name in ("learner", "coder"):
        if (method := changes.get(f"{name}.method")) is not None:
            own = keys.get(name) or {}
            unfit = _keys_of(name, own) - _keys_of(name, {"method": method})
            keys[name] = {key: value for key, value in own.items() if key not in unfit}
            keys |= {"coder": None} if "coder" in unfit else {}
    return keys


def _trial(settings: Settings, changes: dict[str, Any]) -> Trial:
    keys = _for_other_methods(settings.model_dump(exclude_unset=True), changes)
    for key, value in changes.items():
        section, _, name = key.partition(".")
        if name:
            keys[section] = (keys.get(section) or {}) | {name: value}
    with about_trial(changes):
        check_count("seed", seed := changes.get("seed", settings.seed), least=0)
        return Trial(changes, as_settings(Settings(**keys)), seed)


@contextmanager
def about_trial(changes: Mapping[str, Any]) -> Iterator[None]:
    """Note on a refusal which combination it is about."""
    try:
        yield
    except InputError as error:
        add_context(error, f"with {settings_text(changes)}: ")
        raise
