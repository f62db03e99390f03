"""Putting a finished Zarr store in its place, even on another disk, so that a reader finds a whole one or none."""

import errno
import os
import shutil
import uuid

from featcore import _files
from featpipe._storage.fingerprints import list_files
from featpipe._storage.zarr_stores import MARKERS, remove_store


def move_store(source: str, target: str) -> None:
    """Move a store in place of whatever is there. A local one is absent only between two renames."""
    _files.make_folder(os.path.dirname(target))
    if _files.is_url(target):
        remove_store(target)
        _files.move(source, target, MARKERS[0])
        return
    try:
        _replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _replace_by_copy(source, target)
        remove_store(source)


def _replace(source: str, target: str) -> None:
    old = _draft_beside(target)
    if os.path.lexists(target):
        os.rename(target, old)
    try:
        os.rename(source, target)
    except OSError:
        if os.path.lexists(old):
            os.rename(old, target)
        raise
    _files.remove(old)


def _replace_by_copy(source: str, target: str) -> None:
    copy = _draft_beside(target)
    try:
        for file in list_files(source):  # not by copytree, which turns a full disk's error into text
            os.makedirs(os.path.dirname(copy + file.name), exist_ok=True)
            shutil.copy2(source + file.name, copy + file.name)
        _replace(copy, target)
    finally:
        _files.remove(copy)


def _draft_beside(target: str) -> str:
    """Name a hidden neighbour, as a draft is named."""
    folder, name = os.path.split(target)
    return _files.join(folder, f".{name}.{uuid.uuid4().hex}")
