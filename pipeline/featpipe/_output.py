"""The output folder: whose it is, where a run works, and the one step that publishes it."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from featcore._checks import InputError
from featcore._model import Model
from featpipe._arrays import ZarrRows
from featpipe._codes import CODES, add_codes, is_codes, keep_only

MODEL, METRICS, PICTURE, PATCHES = "model.safetensors", "metrics.json", "atoms.png", "patches.zarr"

_STATE = ".featcore"
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", "lost+found"}


def is_output(folder: Path) -> bool:
    return (folder / _STATE).is_dir()


def check_output(folder: Path, cuts_patches: bool) -> None:
    """A run writes only to a new or empty folder, or to one that a run has published to."""
    nearest = nearest_folder(folder)
    if nearest != folder:
        return
    if (folder / _STATE / "published").exists():
        _check_ours(folder / CODES, is_codes)
        if cuts_patches:
            _check_ours(folder / PATCHES, lambda path: ZarrRows.open(str(path), "float32").ours)
    elif others := sorted(set(os.listdir(folder)) - _LITTER - {_STATE}):
        names = ", ".join(others[:3]) + (f" and {len(others) - 3} more" if len(others) > 3 else "")
        raise InputError(
            f"the output {folder} holds files that no run there wrote ({names}); name a new or empty folder"
        )


def nearest_folder(output: Path) -> Path:
    """The output itself, or the nearest folder above it that exists."""
    found = next(path for path in (output, *output.parents) if os.path.lexists(path))
    if not found.is_dir():
        what = "a file" if found.exists() else "a broken link"
        raise InputError(f"the output cannot go to {output}, because {found} is {what}; name a new or empty folder")
    return found


def _check_ours(store: Path, is_ours: Callable[[Path], bool]) -> None:
    with suppress(InputError):
        if not store.exists() or is_ours(store):
            return
    raise InputError(f"{store} is damaged, or no run wrote it, and this run would replace it; move or delete it first")


class Attempt:
    """One run's private folder. Nothing outside it changes until `publish`."""

    def __init__(self, output: Path) -> None:
        # A name of its own, because tasks of a killed run may still be writing under theirs.
        self.output, self.folder = output, output / _STATE / f"attempt-{uuid.uuid4().hex[:12]}"
        self.folder.mkdir()

    def publish(self, model: Model) -> None:
        """Replacing the model file is the commit. The codes of both models are there across it."""
        (self.output / _STATE / "published").touch()
        has_codes, store = (self.folder / CODES).exists(), self.output / CODES
        if has_codes:
            add_codes(store, self.folder / CODES, self.folder.name, model.id, MODEL)
        model.save(self.output / MODEL)
        for name in (METRICS, PICTURE):
            (self.folder / name).replace(self.output / name)
        if (self.folder / PATCHES).exists():
            self._discard(self.output / PATCHES)
            (self.folder / PATCHES).rename(self.output / PATCHES)
        if has_codes:
            keep_only(store, model.id)
        else:
            self._discard(store)

    def _discard(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            path.rename(self.folder / f"old-{path.name}")


@contextmanager
def attempt_in(output: Path) -> Iterator[Attempt]:
    """Hold the folder for one run. If no run has published there by the end, it is left as it was found."""
    state = output / _STATE
    made = [folder for folder in (state, *state.parents) if not folder.exists()]
    state.mkdir(parents=True, exist_ok=True)
    with (state / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing to {output}") from None
        try:
            _sweep(state)
            yield Attempt(output)
        finally:
            _sweep(state)
            if not (state / "published").exists():
                with suppress(OSError):
                    (state / "lock").unlink()
                    for folder in made:
                        folder.rmdir()


def _sweep(state: Path) -> None:
    for folder in state.glob("attempt-*"):
        shutil.rmtree(folder, ignore_errors=True)
