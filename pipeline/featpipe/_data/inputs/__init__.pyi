from .base import Dataset, Input, load_in_stages
from .patches import PatchInput
from .rows import RowInput

__all__ = ["Dataset", "Input", "PatchInput", "RowInput", "load_in_stages"]
