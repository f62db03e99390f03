"""Finding what ``source`` points at."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from featcore._checks import InputError
from featpipe._arrays import FileRows, NpyRows, ZarrRows, is_zarr
from featpipe._output import is_output
from featpipe._photos import SUFFIXES


@dataclass(frozen=True)
class Photos:
    paths: list[str]
    passed_over: list[str]


def find_photos(source: list[str]) -> Photos:
    files: list[Path] = []
    for entry in source:
        found = _expand(entry)
        if not any(map(_is_photo, found)):
            advice = "; to use an array's rows as they are, take out the [patches] section"
            raise InputError(
                f"there are no PNG or JPEG photos in {entry}{advice if any(map(_is_array, found)) else ''}"
            )
        files += found
    files = list(dict.fromkeys(files))
    if broken := next((file for file in files if _is_photo(file) and not file.exists()), None):
        raise InputError(f"{broken} is a broken link")
    return Photos(
        [str(file) for file in files if _is_photo(file)], [str(file) for file in files if not _is_photo(file)]
    )


def open_rows(source: list[str], dtype: str, holes: bool, allow_missing: bool, photo_advice: str) -> FileRows:
    arrays: list[Path] = []
    for entry in source:
        found = _expand(entry)
        if not any(map(_is_array, found)):
            if any(map(_is_photo, found)):
                raise InputError(f"{entry} holds photos, not rows; {photo_advice}")
            raise InputError(f"{entry} is not a 2-D Zarr array, a .npy file, or PNG or JPEG photos")
        arrays += filter(_is_array, found)
    if len(arrays) > 1:
        names = ", ".join(file.name for file in arrays[:3])
        raise InputError(f"the source holds {len(arrays)} arrays ({names}); name the one to use")
    path = str(arrays[0])
    return ZarrRows.open(path, dtype, holes, allow_missing) if arrays[0].is_dir() else NpyRows.open(path, dtype, holes)


def _is_photo(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy" or is_zarr(path)


def _expand(entry: str) -> list[Path]:
    """The files and Zarr stores that a path or glob leads to, in natural order."""
    matches = [Path(entry)] if os.path.exists(entry) else _matches(Path(entry))
    if not matches:
        lack = "matches nothing (runs' output folders are not searched)" if glob.has_magic(entry) else "does not exist"
        raise InputError(f"the source {entry} {lack}")
    seen: set[str] = set()
    return sorted({file for match in matches for file in _walk(match, seen)}, key=_natural)


def _matches(pattern: Path) -> list[Path]:
    # The folders that exist are taken as they are, in case their names hold brackets.
    base = next(parent for parent in pattern.parents if parent.exists())
    matches = (base / match for match in glob.glob(str(pattern.relative_to(base)), root_dir=base, recursive=True))
    return [match for match in matches if not any(is_output(base / up) for up in match.relative_to(base).parents[:-1])]


def _walk(path: Path, seen: set[str]) -> Iterator[Path]:
    """Hidden files are passed over, and so are runs' outputs, whose pictures are no training data."""
    if not path.is_dir() or is_zarr(path):
        yield path
    elif (real := os.path.realpath(path)) not in seen and not is_output(path):
        seen.add(real)  # a link may lead back to a folder above it
        for child in sorted(path.iterdir()):
            if not child.name.startswith("."):
                yield from _walk(child, seen)


def _natural(path: Path) -> tuple[list[list[str | int]], str]:
    """``part2`` before ``part10``."""
    split = (re.split(r"([0-9]+)", part.casefold()) for part in path.parts)
    return [[int(piece) if place % 2 else piece for place, piece in enumerate(pieces)] for pieces in split], str(path)
