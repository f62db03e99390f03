"""Choosing the array of data among those in a file."""

import math
from collections.abc import Mapping

from featcore._base import DamagedFileError, Hint, InputError
from featpipe._base import AmbiguousFileError, abbreviate, shape_text
from featpipe._config import ReadOptions


class NoSuchArrayError(InputError):
    """Says that a file lacks the array that was named. ``shapes`` are those of the arrays that it has."""

    def __init__(self, path: str, name: str, shapes: Mapping[str, tuple[int, ...]]) -> None:
        super().__init__(f"{path} has no array of numbers named {name!r}; it has {listed(shapes)}")
        self.shapes = dict(shapes)


def choose_array(path: str, shapes: Mapping[str, tuple[int, ...]], options: ReadOptions) -> str:
    """Choose a file's array of numbers: the one that the run file names, or the only one that can be the data."""
    if options.array is not None:
        if (name := options.array.strip("/")) not in shapes:
            raise NoSuchArrayError(path, options.array, shapes)
        return name
    shapes = {name: shape for name, shape in shapes.items() if name not in options.companions}
    # Vectors and single numbers beside a matrix describe it: coordinates, labels, a sample rate.
    ranks = {name: (min(sum(n != 1 for n in shape), 2), len(shape) > 1) for name, shape in shapes.items()}
    if options.flatten:  # and so do matrices beside sequences: a mask, token ids
        ranks = {name: (min(len(shape), 3), True) for name, shape in shapes.items()}
    best = {name: shape for name, shape in shapes.items() if ranks[name] == max(ranks.values())}
    if not best:
        raise DamagedFileError(path, "holds no array of real numbers")
    largest = max(best, key=lambda name: math.prod(best[name]))
    if len(best) > 1:
        hint = Hint("array", f"name one in the run file, such as array = {largest!r}", largest)
        if len(best[largest]) == 3 and best[largest][:2] in best.values():
            text = f"if {largest} holds activations, set flatten = true in [rows], and name any mask there"
            hint = Hint("array", f"{hint.text}; or {text}", largest)
        raise AmbiguousFileError(f"{path} holds several arrays: {listed(best)}", path, hint, {"array": largest})
    return largest


def listed(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return abbreviate([f"{name} ({shape_text(shape) or 'one value'})" for name, shape in shapes.items()], 8) or "none"
