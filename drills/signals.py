"""Ctrl-C, SIGTERM and a hang-up in each stage, with Prefect and without, and on a schedule."""

import os
import shutil
import signal
import time
from pathlib import Path

from drills.common import Command, run_file
from tests.servers import family_of, survivors

_MOMENTS = [
    *((("run", "--direct"), f"{stage}: started") for stage in ("patches", "whitening", "learning", "coding")),
    (("run", "--direct"), None),  # while the workers start
    (("run",), "starting a Prefect server"),
    (("run",), "learning: started"),
    (("serve", "--cron", "0 0 1 1 *"), "serving"),
    (("serve", "--every", "1h"), "learning: started"),
]


def run(home: Path) -> None:
    file = run_file(home, home / "out")
    for (name, *flags), mark in _MOMENTS:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            shutil.rmtree(home / "out", ignore_errors=True)
            command = Command(name, file, "--workers", 2, *flags)
            assert mark is None or command.until(mark), command.said
            time.sleep(0.2 if mark else 2.5)
            family, sent = family_of(command.process.pid), time.monotonic()
            (os.kill if number == signal.SIGTERM else os.killpg)(command.process.pid, number)
            command.finish(128 + number)
            left, seconds = survivors(family, 10), time.monotonic() - sent
            print(
                f"{name} {' '.join(flags)}, {number.name} at {mark or 'start-up'}: all gone in {seconds:.1f} s",
                flush=True,
            )
            assert not left and seconds < 10 and not (home / "out" / "model.safetensors").exists(), command.said
