"""A model as a command is given it, with what its run or its sweep recorded, if it still lies where that put it."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Self, cast

from featcore import _files
from featcore._base import DamagedFileError
from featcore._convolution import ConvolutionalModel
from featcore._model import Model, as_any_model, recorded_patch_shape
from featpipe._config import Patches, Settings, output_named_in
from featpipe._storage import VERSIONS, metrics_beside, trial_record_beside
from featpipe._versions.folders import Version, VersionFolders

ModelOrPath = Model | ConvolutionalModel | str | os.PathLike[str]

_READING = (
    "source",
    "output",
    "seed",
    "dtype",
    "array",
    "mask_nan",
    "allow_missing_chunks",
    "rows",
    "csv",
    "validation",
)


@dataclass(frozen=True)
class TrainedModel:
    whole: Model | ConvolutionalModel
    name: str = "model"  # for titles
    folder: str | None = None  # that holds its file
    metrics: dict[str, Any] = field(default_factory=dict)
    trial: dict[str, Any] = field(default_factory=dict)  # its record, if it is a sweep's

    @classmethod
    def open(cls, given: ModelOrPath) -> Self:
        """Take a model, its file, a run's output folder, a version's folder, or a run file."""
        if not isinstance(given, str | os.PathLike):
            return cls(_as_either(given))
        place = _files.absolute(given)
        if place.lower().endswith(".toml") and _files.kind_of(place) == "file":
            given = place = output_named_in(place)
        model, is_folder = _as_either(given), _files.kind_of(place) == "folder"
        folder, metrics = place if is_folder else os.path.dirname(place), metrics_beside(place, model.id)
        name = os.path.basename(_output_above(folder) if metrics else place)
        return cls(model, name, folder, metrics, trial_record_beside(place, model.id))

    @cached_property
    def model(self) -> Model:
        """The model; of a convolutional one, its atoms as patches, which say how they look and how files are read."""
        return self.whole.as_patches() if isinstance(self.whole, ConvolutionalModel) else self.whole

    @property
    def source_summary(self) -> dict[str, Any]:
        """What its run or its sweep found in the source."""
        return (self.metrics or self.trial).get("source", {})

    @property
    def output(self) -> str | None:
        """The output folder of the run that made it."""
        return _output_above(self.folder) if self.folder and self.metrics else None

    @cached_property
    def version(self) -> Version | None:
        with suppress(DamagedFileError):
            if self.output and (number := self.metrics.get("version")):
                found = VersionFolders(self.output).load(number)
                return found if found and found.model == self.metrics["model"] else None
        return None

    @cached_property
    def reading(self) -> Settings | None:
        """The keys by which its run read and cut its files. The model itself says how patches are normalised."""
        if not (recorded := self.version.settings if self.version else self.trial.get("settings")):
            return None
        keys = {key: recorded[key] for key in _READING if key in recorded}
        if patches := recorded.get("patches"):
            keys["patches"] = {key: value for key, value in patches.items() if key not in Patches.CONTRAST_KEYS}
        return Settings(**keys)

    @property
    def patches(self) -> Patches | None:
        """How its run cut files, unless the run's source had been cut before."""
        own = self.reading.patches if self.reading else None
        return own if "looked_at" in self.source_summary or isinstance(self.whole, ConvolutionalModel) else None

    def patches_by_shape(self) -> Patches | None:
        """Say how to cut photos or sound for it, from the model alone."""
        known = recorded_patch_shape(self.model)
        return Patches(size=list(known[0]), color=known[1] > 1) if known else None


def _as_either(given: Any) -> Model | ConvolutionalModel:
    return cast(Model | ConvolutionalModel, as_any_model(given))


def is_among_sources(entry: str, settings: Settings) -> bool:
    return any(f"{entry}/".startswith(f"{own}/") or fnmatchcase(entry, own) for own in settings.source)


def _output_above(folder: str) -> str:
    """Return the output that a version's folder is in. Any other folder is taken for an output itself."""
    parent = os.path.dirname(folder)
    is_version = os.path.basename(parent) == VERSIONS and os.path.basename(folder).isdigit()
    return os.path.dirname(parent) if is_version else folder
