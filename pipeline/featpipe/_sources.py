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
    files = _expand(source)
    paths = [str(file) for file in files if file.suffix.lower() in SUFFIXES]
    if not paths:
        rows = any(file.suffix.lower() == ".npy" or is_zarr(file) for file in files)
        advice = "; to use an array's rows as they are, take out the [patches] section" if rows else ""
        raise InputError(f"there are no PNG or JPEG photos in {', '.join(source)}{advice}")
    return Photos(paths, [str(file) for file in files if file.suffix.lower() not in SUFFIXES])


def open_rows(source: list[str], dtype: str, holes: bool, allow_missing: bool, photo_advice: str) -> FileRows:
    files = _expand(source)
    arrays = [file for file in files if file.suffix.lower() == ".npy" or is_zarr(file)]
    if len(arrays) > 1:
        names = ", ".join(file.name for file in arrays[:3])
        raise InputError(f"the source holds {len(arrays)} arrays ({names}); name the one to use")
    if not arrays and any(file.suffix.lower() in SUFFIXES for file in files):
        raise InputError(f"{', '.join(source)} holds photos, not rows; {photo_advice}")
    if not arrays:
        raise InputError(f"{', '.join(source)} is not a 2-D Zarr array, a .npy file, or PNG or JPEG photos")
    path = str(arrays[0])
    return ZarrRows.open(path, dtype, holes, allow_missing) if arrays[0].is_dir() else NpyRows.open(path, dtype, holes)


def _expand(source: list[str]) -> list[Path]:
    """Files and Zarr stores, each once: entry by entry, and in natural order within an entry."""
    found: dict[str, Path] = {}
    for entry in source:
        matches = [Path(entry)] if os.path.exists(entry) else _matches(Path(entry))
        if not matches:
            raise InputError(f"the source {entry} {'matches nothing' if glob.has_magic(entry) else 'does not exist'}")
        seen: set[str] = set()
        for file in sorted((file for match in matches for file in _walk(match, seen)), key=_natural):
            found.setdefault(os.path.abspath(file), file)
    return list(found.values())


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
