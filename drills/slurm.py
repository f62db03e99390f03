"""``deploy/featcore.sbatch`` on the SLURM cluster of this machine. TMPDIR must be a folder that its nodes share."""

import shutil
import subprocess
import sys
from pathlib import Path

from drills.common import environment, run_file, undisturbed
from tests.files import results_in
from tests.servers import DEPLOY, wait_until


def _said(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


def run(home: Path) -> None:
    if not shutil.which("sbatch"):
        print("Skipped: there is no sbatch on the PATH.")
        return
    expected, log = undisturbed(home)[0], home / "driver.log"
    file = run_file(home, home / "out", more='[slurm]\njobs = 2\nmemory = "2GB"\n')

    def jobs() -> list[str]:
        """This drill's own: those that work in its folder."""
        listed = (line.split(maxsplit=1) for line in _said("squeue", "--me", "-h", "-o", "%i %Z").splitlines())
        return [job for job, folder in listed if folder == str(home)]

    with environment({"PATH": f"{Path(sys.executable).parent}:{Path(shutil.which('sbatch') or '').parent}:/bin"}):
        driver = _said(
            "sbatch", "--parsable", "--chdir", home, "--output", log, DEPLOY / "featcore.sbatch", file
        ).strip()
    try:
        wait_until(lambda: "learning: started" in log.read_text(), 600)
        _said("scancel", next(job for job in jobs() if job != driver))
        wait_until(lambda: "coding: started" in log.read_text(), 600)
        _said("scontrol", "requeue", driver)
        wait_until(lambda: not jobs(), 900)
    finally:
        print(log.read_text())
        for job in jobs():
            _said("scancel", job)
    assert results_in(home / "out") == expected
    print("With a worker's job cancelled and the driver's requeued: the local result, and no job is left.")
