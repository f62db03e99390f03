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

from featcore import _files
from featcore._base import Hint, InputError
from featpipe._base import abbreviate, reporting_damage
from featpipe._storage.codes import CODES

MODEL, METRICS, PICTURE, PATCHES = "model.safetensors", "metrics.json", "atoms.png", "patches.zarr"
REPORT, VERSIONS = "report.html", "versions"

STATE = ".featcore"
PUBLISHED = f"{STATE}/published"
LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", "lost+found"}


def is_output(folder: str) -> bool:
    return _files.kind_of(_files.join(folder, STATE)) == "folder"


def metrics_beside(path: str, model_id: str) -> dict[str, Any]:
    """Read the metrics beside a model file or in an output folder. They are empty unless they are this model's."""
    if not _files.kind_of(
        file := _files.join(path if _files.kind_of(path) == "folder" else os.path.dirname(path), METRICS)
    ):
        return {}
    with reporting_damage(file):
        metrics = json.loads(_files.read_bytes(file))
    return metrics if isinstance(metrics, dict) and metrics.get("model") == model_id else {}


def check_output(folder: str) -> None:
    """Refuse an output unless it is a new or empty folder, or one that a run has published to."""
    check_place(folder)
    if _files.kind_of(folder) is None or _files.kind_of(_files.join(folder, PUBLISHED)):
        return
    if others := sorted(_files.children(folder).keys() - LITTER - {STATE}):
        if MODEL in others and VERSIONS in others:
            raise InputError(
                f"the output {folder} lacks {PUBLISHED}; if it is a copy, copy the hidden folder {STATE} too"
            )
        raise InputError(
            f"the output {folder} holds files that no run there wrote ({abbreviate(others)}); "
            "name a new or empty folder"
        )


def check_store(store: str, is_ours: Callable[[str], bool], what: str) -> None:
    """Refuse a store outside a run's output, unless it is new, or empty, or one of the same sort."""
    folder, name = os.path.split(store)
    if name in (CODES, PATCHES) and is_output(folder):
        raise InputError(f"{store} is where a run keeps its own results; name another output")
    kind = _files.kind_of(store)
    if kind == "file" or (kind and _files.children(store) and not is_ours(store)):
        raise InputError(f"the output {store} already exists, and is not {what}; name a new one")
    check_place(store)


def check_new_file(file: str, replace: bool) -> None:
    check_place(os.path.dirname(file))
    if (kind := _files.kind_of(file)) == "folder" or (kind and not replace):
        hint = Hint("replace", "name a new one, or set replace") if kind == "file" else Hint("output", "name a new one")
        raise InputError(f"the output {file} already exists", path=file, hint=hint)


def check_place(output: str) -> None:
    if not _files.is_url(output):
        _nearest_folder(Path(output))
    elif glob.has_magic(output):  # fsspec would take it for a pattern when it deletes
        raise InputError(f"the output {output} cannot hold *, ? or [ in its name")
    elif _files.kind_of(output) == "file":
        raise InputError(f"the output {output} is a file; name a new or empty folder")


def _nearest_folder(output: Path) -> Path:
    """Return the output itself, or the nearest folder above it that exists."""
    found = next(path for path in (output, *output.parents) if os.path.lexists(path))
    if not found.is_dir():
        what = "a file" if found.exists() else "a broken link"
        raise InputError(f"the output cannot go to {output}, because {found} is {what}; name a new or empty folder")
    return found


def check_ours(store: str, is_ours: Callable[[str], bool]) -> None:
    """Refuse a store in a run's output that is there, and not known to be featcore's."""
    with suppress(InputError):
        if not _files.kind_of(store) or is_ours(store):
            return
    raise InputError(f"{store} is damaged, or no run wrote it, and this run would replace it; move or delete it first")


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
    folder = _files.join(parent, f"{prefix}attempt-{uuid.uuid4().hex[:12]}")
    with writing_to(parent):
        _files.make_folder(folder)
        _files.write_bytes(_files.join(folder, "started"), b"")  # by which the folder exists, in an object store
    try:
        yield folder
    finally:
        with suppress(OSError):
            _files.remove(folder)


@contextmanager
def scratch_beside(store: str) -> Iterator[str]:
    """Give a folder to work in, from which the result can be moved to ``store``."""
    parent = os.path.dirname(store)
    beside = parent if _files.is_url(store) else str(_nearest_folder(Path(parent)))
    with private_folder(beside, ".") as folder:
        if not _files.is_url(store):
            shutil.copymode(beside, folder)  # workers may run as another user
        yield folder
