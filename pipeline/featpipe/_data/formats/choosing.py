"""Choosing the array of data among those in a file."""

import math
from collections.abc import Mapping

from featcore._base import DamagedFileError, Hint, InputError
from featpipe._base import AmbiguousFileError, abbreviate, shape_text
from featpipe._config import ReadOptions


def choose_array(path: str, shapes: Mapping[str, tuple[int, ...]], options: ReadOptions) -> str:
    """Choose a file's array of numbers: the one that the run file names, or the only one that can be the data."""
    if options.array is not None:
        if (name := options.array.strip("/")) not in shapes:
            raise InputError(f"{path} has no array of numbers named {options.array!r}; it has {listed(shapes)}")
        return name
    shapes = {name: shape for name, shape in shapes.items() if name != options.labels}
    # Vectors and single numbers beside a matrix describe it: coordinates, labels, a sample rate.
    ranks = {name: (min(sum(n != 1 for n in shape), 2), len(shape) > 1) for name, shape in shapes.items()}
    best = {name: shape for name, shape in shapes.items() if ranks[name] == max(ranks.values())}
    if not best:
        raise DamagedFileError(path, "holds no array of real numbers")
    largest = max(best, key=lambda name: math.prod(best[name]))
    if len(best) > 1:
        hint = Hint("array", f"name one in the run file, such as array = {largest!r}", largest)
        raise AmbiguousFileError(f"{path} holds several arrays: {listed(best)}", path, hint, {"array": largest})
    return largest


def listed(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return abbreviate([f"{name} ({shape_text(shape) or 'one value'})" for name, shape in shapes.items()], 8) or "none"
