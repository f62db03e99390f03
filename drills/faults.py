"""Workers, the scheduler, the object store and the disk fail during a run. The full disk needs root."""

import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from drills.common import Command, environment, photos_in, run_file, undisturbed
from featcore import _files
from tests.files import flip_a_bit, results_in
from tests.servers import Minio, deployed, free_ports, make_secrets


def run(home: Path) -> None:
    expected = undisturbed(home)[0]
    for drill in (_cluster, _store, _checkpoints, _disk):
        drill(home, expected)


def _same(what: str, command: Command, output: object, expected: dict[str, str]) -> None:
    command.finish()
    assert results_in(output) == expected, command.said
    n_tries = sum("again" in line for line in command.said)
    print(
        f"{what}: the same result, in {command.seconds:.0f} s and with {n_tries} notes of work done again", flush=True
    )


def _cluster(home: Path, expected: dict[str, str]) -> None:
    port = free_ports(1)[0]
    address = f"tls://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(
            environment({"FEATCORE_TLS": make_secrets(home / "secrets"), "FEATCORE_SCHEDULER": address})
        )
        scheduler = stack.enter_context(deployed("dask-scheduler", home, "--port", port))
        first, second = (stack.enter_context(deployed("dask-worker", home)) for _ in range(2))
        command = Command("run", run_file(home, home / "a"), "--direct", "--scheduler", address)
        for stage, worker in [("patches", first), ("learning", second), ("coding", first)]:
            assert command.until(f"{stage}: started"), command.said
            time.sleep(0.5)
            worker.kill()
            worker.start()
        _same("A worker killed, and a new one joining, in each of three stages", command, home / "a", expected)

        command = Command("run", run_file(home, home / "b"), "--direct", "--scheduler", address)
        for stage, pause in [("learning", 0), ("coding", 20)]:
            assert command.until(f"{stage}: started"), command.said
            time.sleep(1)
            for each in (scheduler, first, second):  # Dask's workers end with their scheduler
                each.kill()
            time.sleep(pause)
            for each in (scheduler, first, second):
                each.start()
        _same("The scheduler restarted at once, and again after 20 s", command, home / "b", expected)


def _store(home: Path, expected: dict[str, str]) -> None:
    with Minio(home) as store, environment(store.variables):
        _files.filesystem("s3://data")[0].put(str(photos_in(home)), "data/photos", recursive=True)
        for mark in ("patches: started", "learning: started", "coding: started", "report: done"):
            output = f"s3://data/{mark.partition(':')[0]}"
            command = Command("run", run_file(home, output, "s3://data/photos"), "--direct", "--workers", 2)
            assert command.until(mark), command.said
            time.sleep(0.3)
            store.kill()
            time.sleep(20)
            store.start()
            _same(f"The object store down for 20 s, after {mark!r}", command, output, expected)
        file = run_file(home, "s3://data/killed", "s3://data/photos")
        command = Command("run", file, "--direct", "--workers", 2)
        assert command.until("coding: started"), command.said
        command.process.kill()
        _same("A killed run's lease", Command("run", file, "--direct", "--workers", 2), "s3://data/killed", expected)


def _checkpoints(home: Path, expected: dict[str, str]) -> None:
    file = run_file(home, home / "c")
    command = Command("run", file, "--direct")
    assert command.until("coding: started"), command.said
    command.process.kill()
    command.until(None)
    for checkpoint in (home / "c").rglob("*.npz"):
        flip_a_bit(checkpoint)
    _same("A bit flipped in every checkpoint", Command("run", file, "--direct"), home / "c", expected)


def _disk(home: Path, expected: dict[str, str]) -> None:
    (disk := home / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2g", "featcore", disk], check=True)
    try:
        for stage in ("patches", "learning", "coding", "report"):
            shutil.rmtree(disk / "out", ignore_errors=True)
            Command("run", run_file(home, disk / "out", top="seed = 1"), "--direct").finish()
            good, file = results_in(disk / "out"), run_file(home, disk / "out")
            command = Command("run", file, "--direct")
            assert command.until(f"{stage}: started"), command.said
            command.process.send_signal(signal.SIGSTOP)  # or a short stage would end before the disk is full
            subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=1M"], capture_output=True)
            command.process.send_signal(signal.SIGCONT)
            said = command.finish(2).said[-1]
            assert results_in(disk / "out") == good and not any("Traceback" in line for line in command.said)
            print(f"The disk full in {stage}: {said!r}; the last model stays")
            (disk / "filler").unlink()
            _same("  and with room again", Command("run", file, "--direct"), disk / "out", expected)
    finally:
        subprocess.run(["umount", disk], check=True)
