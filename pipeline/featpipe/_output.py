"""The output folder: whose it is, where a run works, and the one step that publishes it."""

import fcntl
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
from featpipe._codes import CODES, add_codes, is_codes, keep_only
from featpipe._dataset import is_dataset
from featpipe._formats.base import reading, some

MODEL, METRICS, PICTURE, PATCHES = "model.safetensors", "metrics.json", "atoms.png", "patches.zarr"
REPORT = "report.html"

STATE = ".featcore"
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


def check_output(folder: str, cuts_patches: bool) -> None:
    """A run writes only to a new or empty folder, or to one that a run has published to."""
    check_place(folder)
    if kind_of(folder) is None:
        return
    if kind_of(join(folder, STATE, "published")):
        _check_ours(join(folder, CODES), is_codes)
        if cuts_patches:
            _check_ours(join(folder, PATCHES), is_dataset)
    elif others := sorted(_storage.children(folder).keys() - _LITTER - {STATE}):
        raise InputError(
            f"the output {folder} holds files that no run there wrote ({some(others)}); name a new or empty folder"
        )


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
    """A reader finds a whole dataset or none: the old one's metadata goes first, and the new one's comes last."""
    if is_url(target):
        _storage.remove(join(target, "zarr.json"))
        _storage.remove(target)
    elif os.path.lexists(target):
        os.rename(target, f"{new}-old")
    _storage.move(new, target)


@contextmanager
def _private_folder(parent: str, prefix: str) -> Iterator[str]:
    # A name of its own, because tasks of a killed run may still be writing under theirs.
    folder = join(parent, f"{prefix}attempt-{uuid.uuid4().hex[:12]}")
    try:
        _storage.make_folder(folder)
        _storage.write_bytes(join(folder, "started"), b"")  # by which the folder exists, in an object store
    except (OSError, NotImplementedError) as error:
        raise InputError(f"cannot write to {parent.removesuffix('/' + STATE)}: {error or 'it is read-only'}") from None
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
    with _private_folder(beside, ".") as folder:
        if not is_url(store):
            shutil.copymode(beside, folder)  # workers may run as another user
        yield folder


class Attempt:
    """One run's private folder. Nothing outside it changes until it is published."""

    def __init__(self, output: str, folder: str) -> None:
        self.output, self.folder = output, folder

    def publish(self, model: Model, files: dict[str, bytes]) -> None:
        """Replacing the model file is the commit. The codes of both models are there across it."""
        self._claim()
        has_codes, store = kind_of(join(self.folder, CODES)), join(self.output, CODES)
        if has_codes:
            add_codes(store, join(self.folder, CODES), os.path.basename(self.folder), model.id, MODEL)
        model.save(join(self.output, MODEL))
        for name, content in files.items():
            _storage.write_bytes(join(self.output, name), content)
        if kind_of(join(self.folder, PATCHES)):
            self.publish_patches()
        if has_codes:
            keep_only(store, model.id)
        else:
            _storage.remove(store)

    def publish_patches(self) -> None:
        self._claim()
        replace_dataset(join(self.folder, PATCHES), join(self.output, PATCHES))

    def _claim(self) -> None:
        _storage.write_bytes(join(self.output, STATE, "published"), b"")


@contextmanager
def attempt_in(output: str) -> Iterator[Attempt]:
    with _held(output), _private_folder(join(output, STATE), "") as folder:
        yield Attempt(output, folder)


@contextmanager
def _held(output: str) -> Iterator[None]:
    """Hold a local folder for one run. If no run has published there by the end, it is left as it was found."""
    if is_url(output):
        yield
        return
    state = Path(output) / STATE
    made = [folder for folder in (state, *state.parents) if not folder.exists()]
    state.mkdir(parents=True, exist_ok=True)
    with (state / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing to {output}") from None
        try:
            for folder in state.glob("attempt-*"):  # of runs that were killed
                shutil.rmtree(folder, ignore_errors=True)
            yield
        finally:
            if not (state / "published").exists():
                with suppress(OSError):
                    (state / "lock").unlink()
                    for folder in made:
                        folder.rmdir()
