"""What each stage's result depends on, as a chain of digests. Work is reused where its digest is the same."""

import os
from functools import cached_property
from typing import Any

import featcore
from featcore._coding.coder import Coder
from featcore._estimator import Estimator
from featcore._model import load
from featpipe._needs import packages
from featpipe._sections import Patches
from featpipe._settings import Settings
from featpipe._stamps import digest


class Plan:
    def __init__(self, settings: Settings, fingerprints: tuple[str, str | None], salt: str) -> None:
        self.settings, self.fingerprints, self.salt = settings, fingerprints, salt
        patches, reading = settings.patches, settings._reading()
        cutting = patches and (patches.model_dump(exclude=set(Patches.LEVELLING)), settings.seed)
        # The levelling keys are in the patches' notes, and stored patches are levelled only as far as they are given.
        levelling = patches and patches.model_dump(include=set(Patches.LEVELLING), exclude_unset=True)
        self._rows = fingerprints[0], vars(reading.options), settings.dtype, cutting, levelling
        validation = settings.validation and settings.validation.files
        self._split = fingerprints[1], validation, settings.rows.norm_ratio, settings.seed, settings.gate is not None
        self._whitening, self._learner = _arguments(settings._whitening()), _arguments(settings._learner())

    @cached_property
    def training(self) -> str:
        """All that bears on the model, but the one that it may start from."""
        warm = self.settings.warm_start and self.settings.warm_start.model_dump()
        return digest(featcore.__version__, self._rows, self._split, self._whitening, self._learner, warm)

    @property
    def request(self) -> str:
        """A finished run with the same one leaves nothing to do."""
        return digest(self.training, self.settings.codes)

    def keys(self, start: str | None, columns: list[str], is_kept: bool) -> dict[str, str]:
        """For each folder of work, given the id of the model to start from or to keep, and its columns' order."""
        keys = {"rows": digest(self.salt, packages(), self._rows, columns)}
        keys["headers"] = digest(keys["rows"], self.fingerprints)
        keys["splitting"] = digest(keys["rows"], self._split)
        keys["covariance"] = digest(keys["splitting"], start)
        keys["whitening"] = digest(keys["splitting"], self._whitening)
        keys["learning"] = digest(keys["whitening"], self._learner, start and (start, self.training))
        keys["coding"] = digest(keys["learning"], self.settings.codes, is_kept)
        return keys


def _arguments(estimator: Estimator | None) -> dict[str, Any] | None:
    if estimator is None:
        return None
    found = {"kind": type(estimator).__name__, **estimator.get_params(deep=False)}
    if isinstance(coder := found.get("coder"), Coder):
        found["coder"] = type(coder).__name__, coder._arguments()
    if isinstance(init := found.get("init"), str | os.PathLike) and init not in ("rows", "dct"):
        found["init"] = load(init).id
    return found
