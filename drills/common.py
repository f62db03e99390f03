"""The job that the drills disturb, and the command that runs it."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from featflows._demo import sample_photos
from tests.files import results_in
from tests.servers import COMMAND

_SECTIONS = """
[patches]
size = 8
count = 1_500_000
remove_mean = true
[whitening]
[learner]
n_components = 256
max_epochs = 2
tol = 0
[coder]
method = "omp"
n_nonzero = 10
[gate]
max_error_ratio = 1.5
"""

STAGES = ("patches", "splitting", "whitening", "learning", "coding", "gate", "report")


def photos_in(home: Path) -> Path:
    if not (folder := home / "photos").exists():
        folder.mkdir()
        for photo in sample_photos():
            shutil.copy(photo, folder)
    return folder


def run_file(home: Path, output: object, source: object = None, top: str = "", more: str = "") -> Path:
    file = home / "run.toml"
    file.write_text(f'source = "{source or photos_in(home)}"\noutput = "{output}"\n{top}\n{_SECTIONS}{more}')
    return file


class Command:
    """``featcore``, in a process group of its own."""

    def __init__(self, *arguments: object, inside: Sequence[str] = ()) -> None:
        self.process = subprocess.Popen(
            [*inside, *COMMAND, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.said: list[str] = []
        self.times = [time.monotonic()]  # of its start, and of each line

    def until(self, text: str | None) -> bool:
        """Read on to a line with this text. False if the command ends first."""
        for line in self.process.stdout or ():
            self.said.append(line.rstrip())
            self.times.append(time.monotonic())
            if text and text in line:
                return True
        return False

    def finish(self, status: int = 0) -> "Command":
        self.until(None)
        assert self.process.wait() == status, "\n".join([f"status {self.process.returncode}", *self.said])
        return self

    def time_of(self, text: str) -> float:
        return next(at for line, at in zip(self.said, self.times[1:], strict=True) if text in line)

    @property
    def seconds(self) -> float:
        return self.times[-1] - self.times[0]


def undisturbed(home: Path) -> tuple[dict[str, str], Command]:
    """The job's results on one local worker."""
    command = Command("run", run_file(home, home / "calm"), "--direct", "--workers", 1).finish()
    return results_in(home / "calm"), command


@contextmanager
def environment(variables: dict[str, Any]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update({name: str(value) for name, value in variables.items()})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
