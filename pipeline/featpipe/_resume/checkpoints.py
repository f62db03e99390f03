"""One stage's folder of finished work, from which a later run with the same inputs goes on.

A task that is run twice writes the same files, so one that outlives a killed run does no harm.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from featcore import _files
from featcore._base import DamagedFileError
from featcore._engine import State
from featpipe._base import log
from featpipe._resume.checkpoint_file import UnstorableError, load_checkpoint, save_checkpoint
from featpipe._storage import stamp

T = TypeVar("T")

INTERVAL = 3.0
"""Seconds between writes. With the write itself, a kill loses under five."""

_LAST_WRITE_SECONDS = 2.0
"""A run that is stopping waits no longer for it."""


class Checkpoints:
    """Writes and reads one stage's checkpoints. Without a folder, it keeps nothing."""

    def __init__(self, folder: str | None = None) -> None:
        self.folder = folder
        self.is_resumed = False
        self.has_advanced = False
        self._waiting: dict[str, tuple[Any, Callable[[], None] | None]] = {}
        self._settled: dict[str, Any] = {}
        self._changed, self._is_closed = threading.Condition(), False
        self._fault: Exception | None = None
        self._unstorable: set[str] = set()  # the names that have been warned of
        self._step = self._first_step = self._n_sums = 0

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Write what is offered in the background, and the rest at the end."""
        assert self.folder is not None
        _files.make_folder(self.folder)
        writer, patience = threading.Thread(target=self._write_in_turn, daemon=True), _LAST_WRITE_SECONDS
        writer.start()
        try:
            yield
            patience = threading.TIMEOUT_MAX
        finally:
            with self._changed:
                self._is_closed = True
                self._changed.notify()
            writer.join(patience)
        if self._fault:
            raise self._fault

    def load(self, name: str) -> Any:
        """Read a checkpoint, or return None if there is none."""
        if self.folder is None:
            return None
        try:
            value = load_checkpoint(self.path(name))
        except FileNotFoundError:
            return None
        except DamagedFileError as error:
            log.warning("%s, so its work is done again", error)
            return None
        self.is_resumed = True
        return value

    def path(self, name: str) -> str:
        return _files.join(self.folder or "", f"{name}.npz")

    def offer(self, name: str, value: Any, then: Callable[[], None] | None = None) -> None:
        """Queue a value to be written soon, unless a later one takes its place. ``then`` is called once it is safe."""
        if self._fault:
            raise self._fault
        if self.folder is not None:
            with self._changed:
                self._waiting[name] = value, then
                self._changed.notify()
        elif then:
            then()

    def once(self, name: str, make: Callable[[], T]) -> T:
        if name not in self._settled:
            if (value := self.load(name)) is None:
                self.offer(name, value := make())
            self._settled[name] = value
        return self._settled[name]

    def seal(self, store: str, notes: Any = True) -> None:
        """Note, at once, that a store in this folder is whole."""
        if self.folder is not None:
            save_checkpoint(self.path(_seal_of(store)), (stamp(store), notes))

    def sealed(self, store: str, *elsewhere: str) -> tuple[str, Any] | None:
        """Find where a sealed store still is as it was, in its own place or another, and its notes."""
        found = self.load(_seal_of(store))
        return found and next(((at, found[1]) for at in (store, *elsewhere) if stamp(at) == found[0]), None)

    def last_state(self) -> State | None:
        self._step, state = self.load("state") or (0, None)
        self._first_step = self._step
        return state

    def keep_state(self, state: State) -> None:
        with self._changed:
            self._waiting.clear()  # the sums of the step that has ended
        self._step, self._n_sums = self._step + 1, 0
        self.offer("state", (self._step, state))

    def next_sum(self) -> tuple[Any, Callable[[Any], None]]:
        """Return what was kept of the stage's or the step's next sum, and a function that keeps more."""
        name, step = f"sum-{self._n_sums}", self._step
        self._n_sums += 1
        found = self.load(name) if step <= self._first_step + 1 else None
        return found[1] if found and found[0] == step else None, lambda value: self.offer(name, (step, value))

    def _write_in_turn(self) -> None:
        due, is_last = time.monotonic() + INTERVAL, False
        while not is_last:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                is_last = self._changed.wait_for(lambda: self._is_closed, due - time.monotonic())
                batch, self._waiting = self._waiting, {}
            due = time.monotonic() + INTERVAL
            try:
                for name, (value, then) in batch.items():
                    self._write(name, value, then)
            except Exception as error:
                self._fault = error
                return

    def _write(self, name: str, value: Any, then: Callable[[], None] | None) -> None:
        try:
            save_checkpoint(self.path(name), value)
        except UnstorableError as error:  # from another package's learner or reader, which still works without it
            if name not in self._unstorable:
                log.warning("warning: %s, so a stopped run would do this work again", error)
            self._unstorable.add(name)
            return
        self.has_advanced = True
        if then:
            then()


def _seal_of(store: str) -> str:
    return f"{store.rpartition('/')[2]}-seal"
