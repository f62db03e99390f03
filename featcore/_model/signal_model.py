"""What this folder knows of a model that codes whole signals, and not rows. Its one kind is defined further up."""

from abc import ABC, abstractmethod
from pkgutil import resolve_name
from typing import Any

from featcore._model.file import ModelFile
from featcore._model.model import Model

CONVOLUTIONAL = "convolutional"


class SignalModel(ABC):
    settings: dict[str, Any]

    @abstractmethod
    def as_patches(self) -> Model: ...

    @abstractmethod
    def _to_file(self) -> ModelFile: ...


def is_convolutional(file: ModelFile) -> bool:
    return file.description.get("kind") == CONVOLUTIONAL


def signal_model_in(file: ModelFile) -> Any:
    return resolve_name("featcore._convolution:ConvolutionalModel")._from_file(file)
