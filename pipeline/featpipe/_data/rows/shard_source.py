"""The files among a source's that give no rows of their own, such as a shard's mask."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from featcore import _files
from featcore._base import InputError
from featpipe._config import ReadOptions
from featpipe._data.formats import NO_ROWS, side_file
from featpipe._data.sources import Source
from featpipe._storage import SourceState


@dataclass(frozen=True)
class ShardSource(Source):
    """Holds a source of rows, and the files beside its shards that hold their masks and labels."""

    side_files: list[str] = field(default_factory=list)

    def state(self) -> SourceState:
        return SourceState.of([*(file.path for file in self.files), *self.side_files])


def side_files(paths: list[str], options: ReadOptions) -> list[str]:
    """Find the files that hold these files' masks and labels."""
    children = cache(_files.children)

    def exists(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return bool(_files.kind_of(path)) if _files.is_web(path) else name in children(folder)

    found = {(path, name): side_file(path, name, exists) for path in paths for name in options.companions}
    files = dict.fromkeys(filter(None, found.values()))
    for name in options.companions:
        taken = [file for path in paths if path not in files and (file := found[path, name])]
        if len(taken) > 1 and len(set(taken)) == 1 and not _files.is_web(taken[0]):
            _refuse_one_of_several(taken[0], name, children(os.path.dirname(taken[0])))
    return list(files)


def _refuse_one_of_several(file: str, name: str, siblings: Iterable[str]) -> None:
    """Refuse a side file that all shards would take, if there are others like it. Its number is then not theirs."""
    pattern = re.compile(re.sub(r"\d+", r"\\d+", re.escape(own := os.path.basename(file))))
    is_named_whole = name in (own, os.path.splitext(own)[0])
    if not is_named_whole and sum(bool(pattern.fullmatch(each)) for each in siblings) > 1:
        raise InputError(
            f"all shards would take {file} as their {name!r}, though there are several such files; "
            f"give each the name of its shard, followed by _{name}",
            path=file,
        )


def shards_of(source: Source, options: ReadOptions) -> Source:
    """Set a source's side files apart from its shards. A change to one is a change to the source."""
    beside = dict.fromkeys(side_files([file.path for file in source.files], options))
    shards = [file for file in source.files if file.path not in beside and file.reader != NO_ROWS]
    left_over = [file.path for file in source.files if file.reader == NO_ROWS]
    if not (shards and (beside or left_over)):
        return source
    return ShardSource(shards, source.passed_over + left_over, list(beside))
