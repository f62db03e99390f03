"""An array's mask and labels: other arrays in its file, or in files beside it if a file holds only one."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from featcore import _files
from featcore._base import InputError
from featpipe._config import ReadOptions
from featpipe._data.formats.base import StoredArray
from featpipe._data.formats.missing import as_integers

Describe = Callable[[str, ReadOptions], list[StoredArray]]
"""Reads the headers of a file that is in the same format as the data."""

_SINGLE = (".npy", ".pt", ".pth")
"""The suffixes of files that may hold one array without a name."""

_WORD = re.compile(r"[^\W\d_]+|\d+")

_BEFORE_OTHER_NUMBER = re.compile(r"(layers?|blocks?|\d[._-]of)[._-]?$", re.IGNORECASE)
"""The number that follows this is not the shard's."""


def companion_of(stored: StoredArray, key: str, name: str, options: ReadOptions, describe: Describe) -> StoredArray:
    """Find the array that a ``key`` of ``[rows]`` names. Integers stay so, since a float would round a long id."""
    if not stored.inner_name and (file := side_file(stored.path, name, _files.kind_of)):
        return as_integers(describe(file, replace(options, array=None))[0])
    if (found := describe(stored.path, replace(options, array=name))[0]) != stored:
        return as_integers(found)
    ways = ["be the number of a column"] * (key == "labels" and not options.flatten)
    if not stored.inner_name and stored.path.lower().endswith(_SINGLE):
        ways.append(f"name a file beside it, such as {os.path.basename(next(_side_files(stored.path, name)))}")
    must = ", or ".join(ways) or "name another array in a file of several"
    raise InputError(f"{stored.path} holds one array, so [rows] {key} must {must}")


def side_file(path: str, name: str, exists: Callable[[str], object]) -> str | None:
    """Find the file beside one array's that holds its mask or its labels of this name.

    For ``acts_3.npy`` and ``"mask"``, that is ``acts_3_mask.npy`` or ``mask_3.npy``, for example. A ``mask.npy`` that
    has not the shard's number serves only if no shard has its own.
    """
    folder, _, own = path.rpartition("/")
    if not own.lower().endswith(_SINGLE):
        return None
    if found := next((file for file in _side_files(path, name) if file != path and exists(file)), None):
        return found
    suffix = os.path.splitext(own)[1]
    if (shared := _files.join(folder, name.removesuffix(suffix) + suffix)) == path or not exists(shared):
        return None
    numbered = re.compile(rf"(.*\d[._-]?{re.escape(name)}|{re.escape(name)}[._-]?\d.*){re.escape(suffix)}")
    return None if any(map(numbered.fullmatch, _files.children(folder))) else shared


def _side_files(path: str, name: str) -> Iterator[str]:
    """Yield paths with the name added to a file's own, or in place of some of its words. The shard's number stays."""
    folder, _, own = path.rpartition("/")
    stem, suffix = os.path.splitext(own)
    name, words = name.removesuffix(suffix), list(_WORD.finditer(stem))
    numbers = [at for at, word in enumerate(words) if word[0].isdecimal()]
    likely = [at for at in numbers if not _BEFORE_OTHER_NUMBER.search(stem[: words[at].start()])]
    number = max(likely or numbers, default=-1)
    stems = [joined for mark in "_.-" for joined in (stem + mark + name, name + mark + stem)]
    for count in range(1, len(words) + 1):
        for first in range(len(words) - count + 1):
            if not first <= number < first + count:
                stems.append(stem[: words[first].start()] + name + stem[words[first + count - 1].end() :])
    yield from (_files.join(folder, each + suffix) for each in stems)
    if numbers and number != numbers[-1]:  # and without the numbers that follow the shard's
        yield from _side_files(_files.join(folder, stem[: words[number].end()] + suffix), name)
