"""The command with a log that cannot be written, with little memory, under nohup, and stopped at a bad moment."""

import io
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import featcore as fc
from featflows.cli.application import main
from featpipe._run import Job
from servers import COMMAND

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full, and limits that are enforced")


def in_shell(script, *arguments, **options):
    """The command is ``"$@"`` in the script."""
    command = ["sh", "-c", script, "sh", *COMMAND, *map(str, arguments)]
    return subprocess.run(command, text=True, **{"capture_output": True} | options)


@linux
@pytest.mark.slow
@pytest.mark.parametrize("redirection", [">/dev/full 2>&1", ">&- 2>&-"])
def test_a_run_publishes_without_its_log(redirection, run_file, tmp_path):
    done = in_shell(f'exec "$@" {redirection}', "run", run_file(), "--direct", "--workers", 1)
    assert done.returncode == 0
    assert fc.load(tmp_path / "out").atoms.shape == (16, 12)


def test_a_broken_pipe_fails_only_a_command_whose_result_it_was_to_take(tmp_path, monkeypatch):
    fc.Model(np.eye(4), fc.OMP(1)).save(model := tmp_path / "model")

    def status(*arguments):
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer, "w") as broken, monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(sys, "stdout", broken)
            patch.setattr(sys, "stderr", broken)
            main(list(map(str, arguments)))
        return stop.value.code

    assert status("--version") == 0
    assert status("inspect", model) == 2
    assert status("run", tmp_path / "absent.toml") == 2


@linux
def test_a_result_that_meets_a_full_disk_is_one_line(tmp_path, monkeypatch):
    fc.Model(np.eye(4), fc.OMP(1)).save(model := tmp_path / "model")
    with open("/dev/full", "w") as full, monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "stdout", full)
        patch.setattr(sys, "stderr", said := io.StringIO())
        main(["inspect", str(model)])
    assert (stop.value.code, said.getvalue()) == (2, "featcore: [Errno 28] No space left on device\n")


def test_a_lack_of_memory_or_of_threads_is_one_line(run_file, in_process, monkeypatch):
    monkeypatch.setattr(Job, "execute", lambda *_: np.empty(2**59, np.uint8))
    done = in_process("run", run_file(), "--direct")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert done.stderr.startswith("featcore: out of memory: Unable to allocate 512. PiB")

    def start_with_a_vast_stack(*_):
        threading.stack_size(2**59)
        threading.Thread().start()

    monkeypatch.setattr(Job, "execute", start_with_a_vast_stack)
    try:
        done = in_process("run", run_file(), "--direct")
    finally:
        threading.stack_size(0)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "no further thread can start" in done.stderr

    monkeypatch.setattr(Job, "execute", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        in_process("run", run_file(), "--direct")


@linux
def test_a_limit_below_the_libraries_own_needs_is_refused_at_once(run_file):
    done = in_shell('ulimit -v 262144; exec "$@"', "run", run_file())
    said = "featcore: out of memory: this command needs at least 1.00 GiB (ulimit -v allows 0.25 GiB)\n"
    assert (done.returncode, done.stderr) == (2, said)


@linux
@pytest.mark.slow
def test_the_check_counts_a_limit_on_address_space(run_file):
    done = in_shell('ulimit -v 2097152; exec "$@"', "run", run_file(20, 12_000), "--direct", "--workers", 1)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "[whitening] with 12,000 features, it needs at least" in done.stderr and "one has 1." in done.stderr


@pytest.mark.slow
def test_a_run_under_nohup_goes_on_after_a_hang_up(run_file, tmp_path):
    command = ["nohup", *COMMAND, "run", run_file(), "--direct", "--workers", "1"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **streams) as run:
        assert any("whitening: started" in line for line in run.stderr)
        os.killpg(run.pid, signal.SIGHUP)
        said = run.stderr.read()
    assert run.returncode == 0 and "Traceback" not in said and "warning" not in said
    assert fc.load(tmp_path / "out").atoms.shape == (16, 12)


@pytest.mark.parametrize("error", [ImportError, SystemError, OSError, fc.InputError])
def test_a_signal_that_a_library_turns_into_its_own_error_is_still_a_stop(error, run_file, monkeypatch, capsys):
    def interrupted(*arguments):
        try:
            signal.raise_signal(signal.SIGTERM)
        except BaseException:
            raise error("initialization failed") from None

    monkeypatch.setattr("featflows._launch.launch", interrupted)
    with pytest.raises(SystemExit) as ended:
        main(["run", str(run_file()), "--direct"])
    assert (ended.value.code, capsys.readouterr().err) == (143, "featcore: stopped\n")
