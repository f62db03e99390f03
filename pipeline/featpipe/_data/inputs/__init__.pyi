from .base import UNKNOWN_ROWS, Dataset, Input, PatchSpec, load_in_stages
from .patches import PatchInput
from .rows import RowInput

__all__ = ["UNKNOWN_ROWS", "Dataset", "Input", "PatchInput", "PatchSpec", "RowInput", "load_in_stages"]
