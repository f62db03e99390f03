"""An earlier version, as a run uses it: to start from, and to be compared with."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from featcore._base import Hint, InputError, MissingEntryError, add_context, add_hint
from featcore._convolution import ConvolutionalModel
from featcore._learners import DEFAULT_LEARNER, Estimator, recorded_arguments
from featcore._model import (
    ChannelNormalization,
    Model,
    from_file,
    is_convolutional,
    patch_mismatch,
    recorded_patch_shape,
    signal_model_in,
    with_rows,
)
from featpipe._base import abbreviate
from featpipe._config import Patches, Settings, learner_method, whitening_of
from featpipe._versions.folders import Version, VersionFolders, model_in


@dataclass(frozen=True)
class PreviousVersion:
    version: Version
    model: Model  # of a convolutional one, its atoms as patches
    columns: list[str]
    folder: str
    signal_model: ConvolutionalModel | None = None

    @classmethod
    def of(cls, versions: VersionFolders, number: int | None, output: str | None = None) -> Self | None:
        """Load a version with its model. The current version's model is also in the ``output``."""
        if not (version := versions.get(number)):
            return None
        folder = versions.path(version.version)
        if not (file := model_in(output or folder)) or file.id != version.model:
            return None
        signal_model = signal_model_in(file) if is_convolutional(file) else None
        try:
            model = signal_model.as_patches() if signal_model else from_file(file)
        except MissingEntryError as error:
            add_context(error, f"this run needs the model of version {version.version}, whose coder is missing: ")
            add_hint(error, Hint("gate", "or run once without [gate] and [warm_start]"))
            raise
        columns = version.data.get("columns") or list(model.columns or ()) or _columns_in(versions, version)
        return cls(version, model, columns, folder, signal_model)

    def input_mismatch(self, patches: dict[str, Any] | None, columns: list[str]) -> str | None:
        """Say how rows of the right width still mean something else than this version's did, if they do."""
        if mismatch := patch_mismatch(self.model, patches):
            return mismatch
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
        learner.continue_from(self.signal_model or self.model, settings.warm_start.replace_atoms)
        if epochs := settings.warm_start.max_epochs:
            learner.set_params(max_epochs=epochs)

    def check_contrast(self, patches: Patches | None) -> None:
        if not treats_contrast_alike(self.model, patches or Patches()):
            raise InputError("its preprocessing is frozen, and [patches] treats their mean or contrast in another way")

    def successor(self, learned: Model) -> Model:
        """Return the learned model with this model's preprocessing."""
        settings = {**with_rows(self.model.settings, None), **learned.settings}
        return dataclasses.replace(
            learned,
            preprocessing=self.model.preprocessing,
            settings=settings,
        )


def treats_contrast_alike(model: Model, patches: Patches, only_given: bool = False) -> bool:
    """Say whether a model treats each patch's mean and contrast as ``[patches]`` does, or as its given keys do."""
    contrast = model.preprocessing.contrast
    epsilon = contrast.epsilon if contrast else None
    own = {"remove_mean": bool(contrast and contrast.remove_mean), "normalize_contrast": epsilon is not None}
    wanted = patches.model_dump(include=set(own), exclude_unset=only_given)
    has_means = own["remove_mean"] and wanted.get("remove_mean") and (recorded_patch_shape(model) or ((), 1))[1] > 1
    if has_means and (patches.remove_mean == "channels") != isinstance(contrast, ChannelNormalization):
        return False
    wanted = {key: bool(value) for key, value in wanted.items()}
    return wanted.items() <= own.items() and patches.contrast_epsilon in (None, epsilon)


def _columns_in(versions: VersionFolders, version: Version) -> list[str]:
    """Return the columns of a model that was found in the output, with its metrics beside it."""
    return [] if version.data else versions.metrics(version.version).get("source", {}).get("columns", [])


def _but_seed(arguments: dict[str, Any] | None) -> dict[str, Any] | None:
    return arguments and {name: value for name, value in arguments.items() if name != "random_state"}
