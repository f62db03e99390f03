"""The output folder: its entries, whose it is, and where a command works."""

import glob
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from featcore import _storage
from featcore._checks import InputError
from featcore._model import Model
from featcore._storage import is_url, join, kind_of
from featpipe._codes import CODES, is_codes
from featpipe._dataset import is_dataset
from featpipe._formats.base import reading, some
from featpipe._stores import move_store

MODEL, METRICS, PICTURE, PATCHES = "model.safetensors", "metrics.json", "atoms.png", "patches.zarr"
REPORT, VERSIONS = "report.html", "versions"

STATE = ".featcore"
PUBLISHED = f"{STATE}/published"
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", "lost+found"}


def is_output(folder: str) -> bool:
    return kind_of(join(folder, STATE)) == "folder"


def metrics_beside(path: str, model: Model) -> dict[str, Any]:
    """Of a model file or an output folder; empty unless they are this model's."""
    if not kind_of(file := join(path if kind_of(path) == "folder" else os.path.dirname(path), METRICS)):
        return {}
    with reading(file):
        metrics = json.loads(_storage.read_bytes(file))
    return metrics if isinstance(metrics, dict) and metrics.get("model") == model.id else {}


def check_output(folder: str) -> None:
    """A run writes only to a new or empty folder, or to one that a run has published to."""
    check_place(folder)
    if kind_of(folder) is None or kind_of(join(folder, PUBLISHED)):
        return
    if others := sorted(_storage.children(folder).keys() - _LITTER - {STATE}):
        if MODEL in others and VERSIONS in others:
            raise InputError(
                f"the output {folder} lacks {PUBLISHED}; if it is a copy, copy the hidden folder {STATE} too"
            )
        raise InputError(
            f"the output {folder} holds files that no run there wrote ({some(others)}); name a new or empty folder"
        )


def check_stores(folder: str, cuts_patches: bool) -> None:
    _check_ours(join(folder, CODES), is_codes)
    if cuts_patches:
        _check_ours(join(folder, PATCHES), is_dataset)


def check_store(store: str, is_ours: Callable[[str], bool], what: str) -> None:
    """A store outside a run's output must be new, or empty, or one of the same sort."""
    folder, name = os.path.split(store)
    if name in (CODES, PATCHES) and is_output(folder):
        raise InputError(f"{store} is where a run keeps its own results; name another output")
    kind = kind_of(store)
    if kind == "file" or (kind and _storage.children(store) and not is_ours(store)):
        raise InputError(f"the output {store} already exists, and is not {what}; name a new one")
    check_place(store)


def check_new_file(file: str, replace: bool) -> None:
    check_place(os.path.dirname(file))
    if (kind := kind_of(file)) == "folder" or (kind and not replace):
        raise InputError(f"the output {file} already exists; name a new one" + ", or set replace" * (kind == "file"))


def check_place(output: str) -> None:
    if not is_url(output):
        _nearest_folder(Path(output))
    elif glob.has_magic(output):  # fsspec would take it for a pattern when it deletes
        raise InputError(f"the output {output} cannot hold *, ? or [ in its name")
    elif kind_of(output) == "file":
        raise InputError(f"the output {output} is a file; name a new or empty folder")


def _nearest_folder(output: Path) -> Path:
    """The output itself, or the nearest folder above it that exists."""
    found = next(path for path in (output, *output.parents) if os.path.lexists(path))
    if not found.is_dir():
        what = "a file" if found.exists() else "a broken link"
        raise InputError(f"the output cannot go to {output}, because {found} is {what}; name a new or empty folder")
    return found


def _check_ours(store: str, is_ours: Callable[[str], bool]) -> None:
    with suppress(InputError):
        if not kind_of(store) or is_ours(store):
            return
    raise InputError(f"{store} is damaged, or no run wrote it, and this run would replace it; move or delete it first")


def replace_dataset(new: str, target: str) -> None:
    """A local one is switched by two renames, so that it is absent for only a moment."""
    if not is_url(target) and os.path.lexists(target):
        _storage.remove(f"{new}-old")
        os.rename(target, f"{new}-old")
    move_store(new, target)
    _storage.remove(f"{new}-old")


@contextmanager
def writing_to(folder: str) -> Iterator[None]:
    try:
        yield
    except (OSError, NotImplementedError) as error:
        if isinstance(error, ConnectionError):
            raise
        raise InputError(f"cannot write to {folder.removesuffix('/' + STATE)}: {error or 'it is read-only'}") from None


@contextmanager
def private_folder(parent: str, prefix: str) -> Iterator[str]:
    # A name of its own, because tasks of a killed command may still be writing under theirs.
    folder = join(parent, f"{prefix}attempt-{uuid.uuid4().hex[:12]}")
    with writing_to(parent):
        _storage.make_folder(folder)
        _storage.write_bytes(join(folder, "started"), b"")  # by which the folder exists, in an object store
    try:
        yield folder
    finally:
        with suppress(OSError):
            _storage.remove(folder)


@contextmanager
def scratch_beside(store: str) -> Iterator[str]:
    """A folder to work in, from which the result can be moved to ``store``."""
    parent = os.path.dirname(store)
    beside = parent if is_url(store) else str(_nearest_folder(Path(parent)))
    with private_folder(beside, ".") as folder:
        if not is_url(store):
            shutil.copymode(beside, folder)  # workers may run as another user
        yield folder
