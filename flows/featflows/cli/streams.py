"""Standard output and standard error, when they are closed, on a full disk, or a pipe that nobody reads."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO


class _Forgiving:
    """Wraps a stream, and drops what it cannot write. It tries each time, since a full disk may get room again."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def standard_stream(name: str, is_log: bool) -> Iterator[None]:
    """Guard ``"stdout"`` or ``"stderr"``. If it ``is_log``, a failure to write it stops nothing."""
    if getattr(sys, name) is None:
        # Closed at the start. The next file to be opened would take its number, and get what libraries print.
        _point_nowhere(number := {"stdout": 1, "stderr": 2}[name])
        setattr(sys, name, open(number, "w", closefd=False))  # noqa: SIM115
    stream = getattr(sys, name)
    setattr(sys, name, _Forgiving(stream) if is_log else stream)
    try:
        yield
    finally:
        setattr(sys, name, stream)
        try:
            stream.flush()
        except OSError:
            _point_nowhere(stream.fileno())  # or Python would try again as it exits, and change the status to 120
            if not is_log:
                raise


def _point_nowhere(number: int) -> None:
    if (null := os.open(os.devnull, os.O_WRONLY)) != number:
        os.dup2(null, number)
        os.close(null)
    os.set_inheritable(number, True)
