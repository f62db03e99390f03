from .base import UNKNOWN_ROWS, Dataset, Input, load_in_stages
from .patches import PatchInput
from .rows import RowInput

__all__ = ["UNKNOWN_ROWS", "Dataset", "Input", "PatchInput", "RowInput", "load_in_stages"]
