"""The first stages of a run: from a source to rows that the learners can read a block at a time."""

from featpipe._inputs.base import Input
from featpipe._inputs.patches import PatchInput
from featpipe._inputs.rows import RowInput

__all__ = ["Input", "PatchInput", "RowInput"]
