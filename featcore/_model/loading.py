"""Getting one `Model` from what users have: a file, a fitted estimator, or a pipeline of estimators."""

import os
from typing import Any, Protocol, runtime_checkable

from featcore import _files
from featcore._base import InputError, add_context, serial_blas
from featcore._model.affine import Affine
from featcore._model.file import ModelFile
from featcore._model.known_rows import with_rows
from featcore._model.model import Model, from_file, to_file, with_preprocessing
from featcore._model.preprocessing import Preprocessing
from featcore._model.signal_model import SignalModel, is_convolutional, signal_model_in


@runtime_checkable
class _FittedEstimator(Protocol):
    def to_model(self) -> Model: ...


@runtime_checkable
class _LinearStep(Protocol):
    def _as_preprocessing(self) -> tuple[Affine, dict[str, Any]]: ...


@runtime_checkable
class _Pipeline(Protocol):
    """Stands for scikit-learn's, whose import would slow a program that only encodes."""

    steps: list[tuple[str, Any]]


@runtime_checkable
class _ModelHolder(Protocol):
    """Stands for a fitted `PatchFeatures`."""

    model_: Model


def load(path: str | os.PathLike[str]) -> Any:
    """Load a model from a path or a URL, and return a `Model`, or a `ConvolutionalModel` if the file holds one.

    ``path`` may name:

    - A model file, or a run's output folder, whose ``model.safetensors`` is read.
    - A ``.mat`` or ``.npz`` file that `export` wrote. It gives the same model back.
    - Any other ``.mat``, ``.npz`` or ``.npy`` file. It gives a model with the coder ``OMP()``. The atoms come from the
      matrix named ``atoms``, ``components``, ``D`` or ``dictionary``, or else from the only matrix. They are its rows,
      unless only its columns have unit norm.
    - A SAELens or sparsify folder, or Gemma Scope's ``params.npz``. It gives a model with that autoencoder's codes
      and reconstructions. If a setting cannot be reproduced, the error names it.

    If the model's coder comes from a package that is not installed, a `MissingEntryError` names the entry point.
    """
    file = ModelFile.read(path)
    try:
        return signal_model_in(file) if is_convolutional(file) else from_file(file)
    except InputError as error:
        add_context(error, f"the model at {os.fspath(path)} cannot be used: ")
        error.path = _files.absolute(path)
        raise


def as_model(fitted: Any) -> Model:
    """Return `as_any_model`, which must be a model of rows."""
    if isinstance(model := as_any_model(fitted), SignalModel):
        raise InputError(
            f"this takes a model of rows or patches, not {model}; that works with encode, maps, events and explore"
        )
    return model


def as_any_model(fitted: Any) -> Model | SignalModel:
    """Make one model from its file, from a fitted estimator, or from a list or a `Pipeline` of them."""
    if isinstance(fitted, str | os.PathLike):
        return load(fitted)
    if isinstance(fitted, Model | SignalModel):
        return fitted
    if isinstance(fitted, _Pipeline) and not isinstance(fitted, _FittedEstimator):
        fitted = [step for _, step in fitted.steps if step not in (None, "passthrough")]
    elif isinstance(fitted, _ModelHolder) and not isinstance(fitted, _FittedEstimator):
        fitted = fitted.model_
    *first, last = fitted if isinstance(fitted, list | tuple) and fitted else [fitted]
    if not isinstance(last, Model | _FittedEstimator):
        advice = "; save it and name its folder, or use Model.from_weights" * hasattr(last, "state_dict")
        raise InputError(f"a model comes only from featcore's own estimators, not from {type(last).__name__}" + advice)
    model = last if isinstance(last, Model) else last.to_model()
    if first and isinstance(model, SignalModel):
        raise InputError("no step can go before a convolutional model")
    for step in reversed(first):
        if not isinstance(step, _LinearStep):
            raise InputError(
                f"only linear steps, such as Whitening, can be saved before the last, not {type(step).__name__}"
            )
        model = _preceded_by(model, *step._as_preprocessing())
    return model


def _preceded_by(model: Model, affine: Affine, settings: dict[str, Any]) -> Model:
    """Return the model for rows that go through ``affine`` first. Only that step's ``settings`` describe them."""
    own = model.preprocessing
    if own.contrast is not None:
        raise InputError("this model starts with each raw patch's mean or contrast, so no step can go before it")
    if affine.n_outputs != model.n_features:
        raise InputError(f"one step gives {affine.n_outputs} features, and the next takes {model.n_features}")
    with serial_blas():
        whole = affine if own.affine is None else affine.then(own.affine)
    return with_preprocessing(model, Preprocessing(affine=whole), {**settings, **with_rows(model.settings, None)})


def save(fitted: Any, path: str | os.PathLike[str]) -> None:
    """Save a fitted estimator, or a chain of them, as one model file that `load` reads.

    Parameters
    ----------
    fitted
        A fitted estimator or a model; or a list or a `Pipeline` of estimators, such as whitening followed by a
        dictionary. All steps but the last must be linear, and become the model's preprocessing.
    path
        The path or the URL to write to.
    """
    file_of(as_any_model(fitted)).write(path)


def file_of(model: Model | SignalModel) -> ModelFile:
    return model._to_file() if isinstance(model, SignalModel) else to_file(model)
