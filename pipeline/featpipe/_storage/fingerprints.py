"""Digests of settings, and of what a listing says of files, which tell whether anything has changed."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from stat import S_ISDIR
from typing import Any, NamedTuple

import numpy as np

from featcore import _files
from featcore._model import as_model

_MARKS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "Last-Modified", "created")
"""What file systems call something that changes with a file's contents, the most telling first."""

_FEW = 8
"""So many files of one folder are asked about singly, since the folder may hold millions."""

_LASTING = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES)
"""Why a local file may not be there to list, run after run."""


class ListedFile(NamedTuple):
    """Holds what a listing says of one file."""

    name: str  # within the location that was listed
    size: int | None
    mark: int | str | None  # changes with its contents and outlasts a move; None if the store does not say
    touched: int | str | None = None  # changes even when the same contents are put back


def to_json_value(value: Any) -> Any:
    """Convert for `json.dumps` the arrays, paths and models that settings from Python may hold."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return f"array {value.dtype}{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
    return os.fspath(value) if isinstance(value, os.PathLike) else f"model {as_model(value).id}"


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=to_json_value).encode()).hexdigest()[:16]


def stamp(*locations: str) -> str:
    """Digest the listing of files or folders that featcore wrote. It outlasts a move."""
    return digest([[entry[:3] for entry in list_files(location)] for location in locations])


def list_each(paths: Sequence[str]) -> Iterator[list[ListedFile]]:
    """Yield `list_files` of each path, with one request for many files of a remote folder."""
    for folder, group in groupby(paths, os.path.dirname):
        files = list(group)
        listed = _listed(folder) if _files.is_url(folder) and len(files) > _FEW else {}
        for path in files:
            yield listed.get(os.path.basename(path)) or list_files(path)


def list_files(location: str) -> list[ListedFile]:
    """List a file, or all files below a folder. What is absent, such as a dangling link, gives nothing."""
    if not _files.is_url(location):
        return list(_local_files(location, ""))
    fs, path = _files.filesystem(location)
    with suppress(FileNotFoundError), _files.reporting_outage(location):
        is_web = location.startswith("http")  # whose listings tell nothing
        found = {path: fs.info(path)} if is_web else fs.find(path, detail=True)
        return [_remote_file(file.removeprefix(path), about) for file, about in sorted(found.items())]
    return []


def _local_files(location: str, name: str) -> Iterator[ListedFile]:
    try:
        about = os.stat(location)
        inside = sorted(os.listdir(location)) if S_ISDIR(about.st_mode) else None
    except OSError as error:
        if error.errno not in _LASTING:
            raise
        return
    if inside is None:
        yield ListedFile(name, about.st_size, about.st_mtime_ns, about.st_ctime_ns)
    for inner in inside or ():
        yield from _local_files(f"{location}/{inner}", f"{name}/{inner}")


def _listed(folder: str) -> dict[str, list[ListedFile]]:
    fs, path = _files.filesystem(folder)
    with suppress(FileNotFoundError), _files.reporting_outage(folder):
        files = [] if folder.startswith("http") else fs.ls(path, detail=True)
        return {os.path.basename(each["name"]): [_remote_file("", each)] for each in files if each["type"] == "file"}
    return {}


def _remote_file(name: str, about: dict[str, Any]) -> ListedFile:
    is_page = about.get("mimetype") == "text/html"  # of links to a store's chunks
    marks = [str(about[key]) for key in _MARKS if about.get(key) and not is_page]
    return ListedFile(name, about.get("size"), marks[0] if marks else None, " ".join(marks[1:]))
