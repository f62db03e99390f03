"""One writer at a time, as for a run's output: the system's lock on a file, or in an object store, a lease."""

import fcntl
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from featcore import _files
from featpipe._base import LockLostError, OutputBusyError, WriteConflictError, log
from featpipe._storage.conditional_file import ConditionalFile
from featpipe._storage.output_folder import STATE, writing_to

LEASE_SECONDS = 30.0
"""A lease that has not been renewed for so long is anyone's."""

_RENEWALS = 10
"""In that time."""

_RELEASE_SECONDS = 2

_ABANDONED_LEASES, _ABANDONED_SECONDS = 10, 86_400
"""A holder is taken for dead after so many leases' time by the server's clock, or so long by this machine's."""


def output_lock(output: str) -> AbstractContextManager[Callable[[], None]]:
    """Hold an output. Gives a check, which raises if the output has been lost to another run."""
    return _leased(_Lease(output)) if _files.is_url(output) else _locked(output)


@contextmanager
def holding(file: str) -> Iterator[None]:
    """Hold a lock file, waiting for as long as another process does."""
    with ExitStack() as stack:
        while True:
            with suppress(OutputBusyError):
                stack.enter_context(_leased(_Lease(file, file)) if _files.is_url(file) else _awaited(file))
                break
        yield


def is_held(file: str) -> bool:
    """Say, without waiting, whether a process that is `holding` this file may still be alive."""
    if _files.is_url(file):
        found = (lease := ConditionalFile(file)).read()
        if found is None or lease.age > _ABANDONED_LEASES * LEASE_SECONDS:
            return False
        with suppress(ValueError):  # it is being written
            return time.time() - json.loads(found)["time"] < _ABANDONED_SECONDS
        return True
    try:
        with open(file) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def _awaited(file: str) -> Iterator[None]:
    """Wait for the system's lock. The file stays."""
    with writing_to(folder := os.path.dirname(file)):
        os.makedirs(folder, exist_ok=True)
        lock = open(file, "a")  # noqa: SIM115
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a forked process, such as a DataLoader's, has the file open too


@contextmanager
def _locked(output: str) -> Iterator[Callable[[], None]]:
    """Take the system's lock, which ends with the process.

    A folder that holds nothing else by then is left as it was.
    """
    state = Path(output) / STATE
    made = [folder for folder in (state, *state.parents) if not folder.exists()]
    with writing_to(output):
        state.mkdir(parents=True, exist_ok=True)
        lock = (state / "lock").open("a")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(lock.fileno()), os.stat(lock.name)):  # its holder has just removed it
                raise BlockingIOError
        except (BlockingIOError, FileNotFoundError):
            raise OutputBusyError(f"another run is writing to {output}", path=output) from None
        try:
            yield lambda: None
        finally:
            with suppress(OSError):
                if os.listdir(state) == ["lock"]:
                    (state / "lock").unlink()
                    for folder in made:
                        folder.rmdir()


@contextmanager
def _leased(lease: "_Lease") -> Iterator[Callable[[], None]]:
    with writing_to(lease.folder):
        _files.make_folder(lease.folder)
        lease.take()
    renewer = threading.Thread(target=lease.keep, daemon=True)
    renewer.start()
    try:
        yield lease.check
    finally:
        lease.is_over.set()
        renewer.join(_RELEASE_SECONDS)  # if the store does not answer, the lease runs out by itself


class _Lease:
    def __init__(self, output: str, file: str | None = None) -> None:
        self._output, self._file = output, ConditionalFile(file or _files.join(output, STATE, "lease"))
        self._is_of_output = file is None
        self.is_over, self.folder = threading.Event(), os.path.dirname(self._file.location)
        self._renewing, self._renewed_at, self._is_lost = threading.Lock(), 0.0, False

    def take(self) -> None:
        """Take the lease.

        No two machines' clocks are compared: a lease is old by the server's, or by watching it stand still.
        """
        first, since = self._file.read(), time.monotonic()
        if first and self._file.age < LEASE_SECONDS and self._is_of_output:
            log.info("%s is leased; waiting up to %.0f s to see if that run is alive", self._output, LEASE_SECONDS)
        found = first
        while found and max(self._file.age, time.monotonic() - since) < LEASE_SECONDS:
            time.sleep(LEASE_SECONDS / _RENEWALS / 3)
            if (found := self._file.read()) not in (first, None):
                raise OutputBusyError(
                    f"another run is writing to {self._output}; {self._file.location} says which", path=self._output
                )
        try:
            self._renew()
        except WriteConflictError:
            raise OutputBusyError(f"another run is writing to {self._output}", path=self._output) from None

    def keep(self) -> None:
        while not self.is_over.wait(LEASE_SECONDS / _RENEWALS):
            with suppress(OSError, WriteConflictError):
                self._renew()
        with suppress(OSError, WriteConflictError):
            self._renew()  # so that it is still this run's that is removed
            _files.remove(self._file.location)

    def check(self) -> None:
        with suppress(WriteConflictError):
            if time.monotonic() - self._renewed_at > LEASE_SECONDS / 2:
                self._renew()
        if self._is_lost:
            raise LockLostError(
                f"another run took {self._output} over while this one could not renew its lease", path=self._output
            )

    def _renew(self) -> None:
        with self._renewing:
            asked, holder = time.monotonic(), {"host": socket.gethostname(), "process": os.getpid()}
            try:
                if self._is_lost:
                    raise WriteConflictError
                self._file.write(json.dumps({**holder, "time": time.time(), "renewal": uuid.uuid4().hex}).encode())
            except WriteConflictError:
                self._is_lost = True
                raise
            self._renewed_at = asked
