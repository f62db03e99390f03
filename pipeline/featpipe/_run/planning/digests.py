"""What each stage's result depends on, as a chain of digests. Work is reused where its digest is the same."""

from functools import cached_property
from typing import Any

import featcore
from featcore._learners import takes_signals, training_arguments
from featpipe._cluster import packages
from featpipe._config import Patches, ReadOptions, Settings, learner_of, read_settings, units_of, whitening_of
from featpipe._run.planning.inputs import InputStates
from featpipe._storage import digest

_LATER_KEYS = ("flatten", "mask", "skip_positions")
"""Stored digests were made without these, so they count only where they are set."""


def _reading_keys(options: ReadOptions) -> dict[str, Any]:
    return {key: value for key, value in vars(options).items() if value or key not in _LATER_KEYS}


class Digests:
    """Computes the digests of one run. Versions store them, so what goes into `training` must not change."""

    def __init__(self, settings: Settings, states: InputStates, salt: str, extensions: dict[str, str]) -> None:
        fingerprints = states.source.fingerprint, states.validation.fingerprint if states.validation.paths else None
        self.settings, self.fingerprints, self.salt, self._states = settings, fingerprints, salt, states
        self.extensions = extensions  # the versions of other packages whose learner, coder or readers it uses
        patches, reading = settings.patches, read_settings(settings)
        cutting = patches and (patches.model_dump(exclude=set(Patches.CONTRAST_KEYS)), settings.seed)
        # Only the contrast keys that are given count: stored patches take the others from their notes.
        contrast = patches and patches.model_dump(include=set(Patches.CONTRAST_KEYS), exclude_unset=True)
        self._rows: tuple[Any, ...] = fingerprints[0], _reading_keys(reading.options), settings.dtype, cutting, contrast
        self._rows += ("tiles",) * takes_signals(learner_of(settings))  # which the same keys would cut as patches
        validation = settings.validation and settings.validation.files
        self._split = fingerprints[1], validation, settings.rows.norm_ratio, settings.seed, settings.gate is not None
        self._gram_limit = [] if settings.gram_limit is None else [settings.gram_limit]
        self._units = list(units_of(settings).values())  # which are in the model, though they change no atom
        whitening = whitening_of(settings)
        self._whitening, self._learner = (
            whitening and training_arguments(whitening),
            training_arguments(learner_of(settings)),
        )

    @cached_property
    def training(self) -> str:
        """The digest of all that bears on the model, except the model that it may start from."""
        warm = self.settings.warm_start and self.settings.warm_start.model_dump()
        versions = [featcore.__version__, self.extensions] if self.extensions else featcore.__version__
        return digest(
            versions, self._rows, self._split, self._whitening, self._learner, warm, *self._gram_limit, *self._units
        )

    @property
    def request(self) -> str:
        """A finished run with the same one leaves nothing to do."""
        return digest(self.training, self.settings.codes)

    def keys(self, start: str | None, columns: list[str], is_kept: bool) -> dict[str, str]:
        """Compute each work folder's key, given the id of the model to start from or keep, and its columns' order."""
        keys = {"rows": digest(self.salt, packages() | self.extensions, self._rows, self._states.source.key, columns)}
        keys["headers"] = digest(keys["rows"], self._states.validation.key)
        keys["splitting"] = digest(keys["headers"], self._split)
        keys["covariance"] = digest(keys["splitting"], start)
        keys["whitening"] = digest(keys["splitting"], self._whitening)
        keys["learning"] = digest(
            keys["whitening"],
            self._learner,
            self._states.models.key,
            start and (start, self.training),
            *self._gram_limit,
        )
        keys["coding"] = digest(keys["learning"], self.settings.codes, is_kept, *self._units)
        return keys
