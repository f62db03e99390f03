"""Ctrl-C, SIGTERM and a closed terminal, turned into an exception that unwinds the command."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn


class Stopped(BaseException):
    """Unwinds the run, which stops whatever the run has started. Its argument is the signal's number."""


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    received: list[int] = []
    repeats: list[threading.Timer] = []
    usual_hook = sys.unraisablehook

    def stop(number: int, frame: Any) -> NoReturn:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a closed terminal sends two, which would cut the stopping short
        received.append(number)
        raise Stopped(received[0])

    def repeat_if_dropped(dropped: Any) -> None:
        """Python drops an exception that is raised in a finalizer, and every import runs some."""
        if isinstance(dropped.exc_value, Stopped):
            repeats.append(threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)))
            repeats[-1].start()
        else:
            usual_hook(dropped)

    hangs_up = signal.getsignal(signal.SIGHUP) != signal.SIG_IGN  # which it is under nohup
    numbers = [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * hangs_up]
    before = {number: signal.signal(number, stop) for number in numbers}
    sys.unraisablehook = repeat_if_dropped
    try:
        yield
    except Exception as error:
        if received:  # compiled code that is interrupted raises an error of its own, such as ImportError
            raise Stopped(received[0]) from error
        raise
    finally:
        sys.unraisablehook = usual_hook
        for repeat in repeats:
            repeat.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)
