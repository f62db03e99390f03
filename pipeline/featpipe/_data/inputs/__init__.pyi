from .arrays import ArrayInput
from .base import UNKNOWN_ROWS, Dataset, Input, PatchSpec, load_in_stages
from .patches import PatchInput
from .rows import RowInput
from .signals import SignalInput, signal_layouts

__all__ = [
    "UNKNOWN_ROWS",
    "ArrayInput",
    "Dataset",
    "Input",
    "PatchInput",
    "PatchSpec",
    "RowInput",
    "SignalInput",
    "load_in_stages",
    "signal_layouts",
]
