"""An earlier version, as a run uses it: to start from, and to be compared with."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from featcore._checks import InputError
from featcore._estimator import Estimator
from featcore._model import Model
from featpipe._formats.base import by, some
from featpipe._publisher import model_in
from featpipe._sections import Patches
from featpipe._settings import Settings
from featpipe._versions import Version, Versions


@dataclass(frozen=True)
class Earlier:
    version: Version
    model: Model
    columns: list[str]
    folder: str

    @classmethod
    def of(cls, versions: Versions, number: int | None, output: str | None = None) -> Self | None:
        """The current version's model is also in the ``output``."""
        if not (version := versions.get(number)):
            return None
        folder = versions.path(version.version)
        if not (model := model_in(output or folder)) or model.id != version.model:
            return None
        return cls(version, model, version.data.get("columns") or _columns_in(versions, version), folder)

    def other_input(self, patches: dict[str, Any] | None, columns: list[str]) -> str | None:
        """How rows of the right width still mean something else than its own did."""
        if patches and (mine := self.model.settings.get("patches")) and mine != patches:
            shown = (
                by(each["shape"]) + f" at {each.get('sample_rate')} Hz" * ("sample_rate" in each)
                for each in (mine, patches)
            )
            return "it takes patches of {}, and these are {}".format(*shown)
        if columns and self.columns and columns != self.columns:
            others = sorted(set(columns) ^ set(self.columns))
            return f"the columns differ: {some(others)}" if others else "the columns are in another order"
        return None

    def start(self, learner: Estimator, settings: Settings) -> None:
        """Set the learner to go on from this model. Refuses settings that ask for another sort of model."""
        assert settings.warm_start is not None
        made, whitening = self.model.settings, settings._whitening()
        method = made.get("learner", {}).get("method", "dictionary")
        if method != (wanted := settings.learner.get("method", "dictionary")):
            raise InputError(f"its learner is {method}, not {wanted}")
        if _but_seed(made.get("whitening")) != _but_seed(whitening and whitening._settings()):
            raise InputError("its preprocessing is frozen, and [whitening] has changed")
        learner._continue_from(self.model, settings.warm_start.replace_atoms)
        if epochs := settings.warm_start.max_epochs:
            learner.set_params(max_epochs=epochs)

    def check_levelling(self, patches: Patches | None) -> None:
        mine, wanted = self.model._contrast, patches or Patches()
        epsilon = mine.epsilon if mine else None
        is_same = (bool(mine and mine.remove_mean), epsilon is not None) == (
            wanted.remove_mean,
            wanted.normalize_contrast,
        )
        if not is_same or wanted.contrast_epsilon not in (None, epsilon):
            raise InputError("its preprocessing is frozen, and [patches] treats their mean or contrast in another way")

    def successor(self, learned: Model) -> Model:
        """With this model's preprocessing."""
        settings = {**self.model.settings, **learned.settings}
        return dataclasses.replace(
            learned, _affine=self.model._affine, _contrast=self.model._contrast, settings=settings
        )


def _columns_in(versions: Versions, version: Version) -> list[str]:
    """Of a model that was found in the output, with its metrics beside it."""
    return [] if version.data else versions.metrics(version.version).get("source", {}).get("columns", [])


def _but_seed(arguments: dict[str, Any] | None) -> dict[str, Any] | None:
    return arguments and {name: value for name, value in arguments.items() if name != "random_state"}
