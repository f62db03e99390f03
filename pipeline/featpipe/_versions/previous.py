"""An earlier version, as a run uses it: to start from, and to be compared with."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from featcore._base import Hint, InputError, MissingEntryError, add_context, add_hint
from featcore._learners import DEFAULT_LEARNER, Estimator, recorded_arguments
from featcore._model import Model, from_file
from featpipe._base import abbreviate, shape_text
from featpipe._config import Patches, Settings, learner_method, whitening_of
from featpipe._versions.folders import Version, VersionFolders, model_in


@dataclass(frozen=True)
class PreviousVersion:
    version: Version
    model: Model
    columns: list[str]
    folder: str

    @classmethod
    def of(cls, versions: VersionFolders, number: int | None, output: str | None = None) -> Self | None:
        """Load a version with its model. The current version's model is also in the ``output``."""
        if not (version := versions.get(number)):
            return None
        folder = versions.path(version.version)
        if not (file := model_in(output or folder)) or file.id != version.model:
            return None
        try:
            model = from_file(file)
        except MissingEntryError as error:
            add_context(error, f"this run needs the model of version {version.version}, whose coder is missing: ")
            add_hint(error, Hint("gate", "or run once without [gate] and [warm_start]"))
            raise
        return cls(version, model, version.data.get("columns") or _columns_in(versions, version), folder)

    def input_mismatch(self, patches: dict[str, Any] | None, columns: list[str]) -> str | None:
        """Say how rows of the right width still mean something else than this version's did, if they do."""
        if patches and (mine := self.model.settings.get("patches")) and mine != patches:
            shown = (
                shape_text(each["shape"]) + f" at {each.get('sample_rate')} Hz" * ("sample_rate" in each)
                for each in (mine, patches)
            )
            return "it takes patches of {}, and these are {}".format(*shown)
        if columns and self.columns and columns != self.columns:
            others = sorted(set(columns) ^ set(self.columns))
            return f"the columns differ: {abbreviate(others)}" if others else "the columns are in another order"
        return None

    def configure(self, learner: Estimator, settings: Settings) -> None:
        """Set the learner to go on from this model. Refuses settings that ask for another sort of model."""
        assert settings.warm_start is not None
        made, whitening = self.model.settings, whitening_of(settings)
        method = made.get("learner", {}).get("method", DEFAULT_LEARNER)
        if method != (wanted := learner_method(settings)):
            raise InputError(f"its learner is {method}, not {wanted}")
        if _but_seed(made.get("whitening")) != _but_seed(whitening and recorded_arguments(whitening)):
            raise InputError("its preprocessing is frozen, and [whitening] has changed")
        learner.continue_from(self.model, settings.warm_start.replace_atoms)
        if epochs := settings.warm_start.max_epochs:
            learner.set_params(max_epochs=epochs)

    def check_contrast(self, patches: Patches | None) -> None:
        mine, wanted = self.model.preprocessing.contrast, patches or Patches()
        epsilon = mine.epsilon if mine else None
        is_same = (bool(mine and mine.remove_mean), epsilon is not None) == (
            wanted.remove_mean,
            wanted.normalize_contrast,
        )
        if not is_same or wanted.contrast_epsilon not in (None, epsilon):
            raise InputError("its preprocessing is frozen, and [patches] treats their mean or contrast in another way")

    def successor(self, learned: Model) -> Model:
        """Return the learned model with this model's preprocessing."""
        settings = {**self.model.settings, **learned.settings}
        return dataclasses.replace(
            learned,
            preprocessing=self.model.preprocessing,
            settings=settings,
        )


def _columns_in(versions: VersionFolders, version: Version) -> list[str]:
    """Return the columns of a model that was found in the output, with its metrics beside it."""
    return [] if version.data else versions.metrics(version.version).get("source", {}).get("columns", [])


def _but_seed(arguments: dict[str, Any] | None) -> dict[str, Any] | None:
    return arguments and {name: value for name, value in arguments.items() if name != "random_state"}
