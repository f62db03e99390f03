"""Telling whether anything has changed, from what a listing says of files, without reading them."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from featcore import _files
from featcore._model import as_model

_MARKS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "Last-Modified", "created")
"""What file systems call something that changes with a file's contents, the most telling first."""

_FEW = 8
"""So many files of one folder are asked about singly, since the folder may hold millions."""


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
    return digest([[entry[:3] for entry in _entries(location)] for location in locations])


def fingerprint(paths: Sequence[str]) -> str:
    """Digest the listing of a source.

    If its file system does not say when files change, no two fingerprints are equal.
    """
    found = hashlib.sha256()
    for folder, group in groupby(paths, os.path.dirname):
        files = list(group)
        listed = _listed(folder) if _files.is_url(folder) and len(files) > _FEW else {}
        for path in files:
            entries = listed.get(os.path.basename(path)) or list(_entries(path))
            if not entries or any(entry[2] is None for entry in entries):
                return uuid.uuid4().hex[:16]
            found.update(ascii((path, entries)).encode())
    return found.hexdigest()[:16]


def _entries(location: str, name: str = "") -> Iterator[tuple[Any, ...]]:
    """Yield each file's name within the location, its size, a mark of its contents, and perhaps more."""
    with suppress(FileNotFoundError):
        if _files.is_url(location):
            fs, path = _files.filesystem(location)
            with _files.reporting_outage(location):
                is_web = location.startswith("http")  # whose listings tell nothing
                found = {path: fs.info(path)} if is_web else fs.find(path, detail=True)
            yield from (_entry(file.removeprefix(path), about) for file, about in sorted(found.items()))
        elif os.path.isdir(location):
            for inner in sorted(os.listdir(location)):
                yield from _entries(f"{location}/{inner}", f"{name}/{inner}")
        else:
            about = os.stat(location)
            yield name, about.st_size, about.st_mtime_ns, about.st_ctime_ns  # a copy may keep the first two


def _listed(folder: str) -> dict[str, list[tuple[Any, ...]]]:
    fs, path = _files.filesystem(folder)
    with _files.reporting_outage(folder):
        files = [] if folder.startswith("http") else fs.ls(path, detail=True)
    return {os.path.basename(each["name"]): [_entry("", each)] for each in files if each["type"] == "file"}


def _entry(name: str, about: dict[str, Any]) -> tuple[Any, ...]:
    is_page = about.get("mimetype") == "text/html"  # of links to a store's chunks
    return name, about.get("size"), next((str(about[key]) for key in _MARKS if about.get(key) and not is_page), None)
