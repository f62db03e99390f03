"""Killed runs, clusters over TLS, and schedules, in real processes. `drills` has the long versions."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import distributed
import pytest

import featcore as fc
import featpipe
from featflows._schedule import in_words, schedule_of
from featpipe._cluster.joining import join_scheduler
from featpipe._cluster.workers import Workers
from featpipe._resume.checkpoints import Checkpoints
from files import results_in
from servers import (
    COMMAND,
    Service,
    deployed,
    family_of,
    featcore,
    free_ports,
    listening,
    make_secrets,
    survivors,
    wait_until,
)


@pytest.mark.slow
def test_a_driver_is_killed_in_three_stages_and_ends_with_the_same_bits(run_file, tmp_path):
    size, dice = (300_000, 32, 64), random.Random(0)
    featpipe.run(run_file(*size, output="calm"))
    command = [*COMMAND, "run", run_file(*size), "--direct", "--workers", "1"]
    for stage in ("whitening", "learning", "coding"):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
            assert any(f"{stage}: started" in line for line in run.stderr)
            time.sleep(dice.uniform(0, 0.1))
            run.kill()
        assert not (tmp_path / "out" / "model.safetensors").exists()
    done = featcore(*command[len(COMMAND) :])
    assert "learning: going on from an earlier run's work" in done.stderr
    assert results_in(tmp_path / "out") == results_in(tmp_path / "calm")


@pytest.mark.slow
def test_a_cluster_over_tls_loses_a_worker_and_its_scheduler(run_file, tmp_path, monkeypatch):
    port, tls, changes = free_ports(1)[0], make_secrets(tmp_path / "secrets"), {"n_rows": 30_000}
    address, keep = f"tls://127.0.0.1:{port}", Checkpoints.keep_state
    featpipe.run(run_file(output="calm", **changes))
    with pytest.raises(fc.InputError, match="takes no client without a certificate"):
        join_scheduler(address)
    monkeypatch.setenv("FEATCORE_TLS", str(tls))
    with ExitStack() as stack:
        scheduler = stack.enter_context(deployed("dask-scheduler", tmp_path, "--port", port))
        worker = stack.enter_context(deployed("dask-worker", tmp_path, "--no-nanny", FEATCORE_SCHEDULER=address))
        victims = [[worker], [worker, scheduler]]

        def keep_and_restart(self, state):
            keep(self, state)
            for act in ("kill", "start"):
                for victim in victims[0] if victims else ():
                    getattr(victim, act)()
            del victims[:1]

        monkeypatch.setattr(Checkpoints, "keep_state", keep_and_restart)
        featpipe.run(run_file(**changes), scheduler=address)
        assert results_in(tmp_path / "out") == results_in(tmp_path / "calm")
        processes = family_of(scheduler.process.pid) + family_of(worker.process.pid)
        assert {each.ip for each in listening(processes)} == {"127.0.0.1"}

        with pytest.raises(fc.InputError, match="must start with tls://"):
            join_scheduler(f"tcp://127.0.0.1:{port}")
        (make_secrets(tmp_path / "foreign") / "ca.crt").write_bytes((tls / "ca.crt").read_bytes())
        refused = featcore("run", run_file(), "--direct", "--scheduler", address, "--tls", tmp_path / "foreign" / "tls")
        assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
        assert "certificates" in refused.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "n_cut"),
    [(signal.SIGTERM, 0), (signal.SIGKILL, 2)],
    ids=["terminated", "killed as the client reconnects"],
)
def test_a_run_goes_on_however_its_scheduler_ends(stop, n_cut, run_file, tmp_path, monkeypatch):
    port, tls, changes = free_ports(1)[0], make_secrets(tmp_path / "secrets"), {"n_rows": 30_000}
    address, keep, connect = f"tls://127.0.0.1:{port}", Checkpoints.keep_state, distributed.client.connect
    featpipe.run(run_file(output="calm", **changes))
    monkeypatch.setenv("FEATCORE_TLS", str(tls))
    faults = [ValueError("IOStream is not idle; cannot convert to SSL")] * n_cut
    wait, deadline = Workers.wait_for_a_worker, time.monotonic() + 180

    async def connect_to_a_dying_scheduler(*arguments, **options):
        if faults:
            raise faults.pop()
        return await connect(*arguments, **options)

    def wait_but_not_for_ever(self):
        assert time.monotonic() < deadline, "the run hangs"
        wait(self)

    with (
        deployed("dask-scheduler", tmp_path, "--port", port) as scheduler,
        deployed("dask-worker", tmp_path, "--no-nanny", FEATCORE_SCHEDULER=address) as worker,
    ):

        def keep_and_restart(self, state):
            keep(self, state)
            monkeypatch.setattr(Checkpoints, "keep_state", keep)
            monkeypatch.setattr(distributed.client, "connect", connect_to_a_dying_scheduler)
            scheduler.process.send_signal(stop)
            scheduler.process.wait(60)
            worker.kill()
            scheduler.start()
            worker.start()

        monkeypatch.setattr(Checkpoints, "keep_state", keep_and_restart)
        monkeypatch.setattr(Workers, "wait_for_a_worker", wait_but_not_for_ever)
        featpipe.run(run_file(**changes), scheduler=address)
    assert Checkpoints.keep_state is keep and not faults
    assert results_in(tmp_path / "out") == results_in(tmp_path / "calm")


_SBATCH = """#!/bin/sh
if [ "$1" = --test-only ]; then
    grep -q nowhere && echo "invalid partition specified" >&2 && exit 1
    exit 0
fi
sh -c "$(sed '/distributed.cli/s/^/exec /' "$1")" >/dev/null 2>&1 &
echo "Submitted batch job $!"
"""


@pytest.mark.slow
def test_slurm_jobs_do_the_work_over_tls(run_file, tmp_path, monkeypatch):
    """With stand-ins for SLURM's two commands. A drill runs the real ones."""
    for name, script in {
        "sbatch": _SBATCH,
        "scancel": '#!/bin/sh\necho "$1" >>"$0.log"\nkill "$1" 2>/dev/null || :',
    }.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    loopback = socket.if_indextoname(1)
    section = f'[slurm]\njobs = 1\nmemory = "2GB"\ninterface = "{loopback}"\n'
    with pytest.raises(fc.InputError, match="the job is refused: invalid partition"):
        featpipe.run(run_file(more=section + 'queue = "nowhere"'))
    assert featpipe.run(run_file(more=section))["model"] == featpipe.run(run_file(output="calm"))["model"]
    assert len((tmp_path / "scancel.log").read_text().split()) == 1


@pytest.mark.slow
def test_a_schedule_outlasts_a_half_written_shard_and_stops_cleanly(run_file, tmp_path):
    command = [*COMMAND, "serve", run_file(), "--every", "10s", "--workers", "1"]
    whole = (shard := tmp_path / "rows.npy").read_bytes()
    shard.write_bytes(whole[: len(whole) // 2])
    with Service(command, os.environ, tmp_path / "log") as serve:
        wait_until(lambda: f"Failed('{shard} is damaged or unreadable: it is cut short" in serve.log.read_text(), 120)
        shard.write_bytes(whole)
        wait_until(lambda: "Nothing is new: version 1" in serve.log.read_text(), 240)
        family = family_of(serve.process.pid)
        serve.process.terminate()
        assert serve.process.wait(60) == 128 + signal.SIGTERM
        assert survivors(family) == []
    log = serve.log.read_text()
    assert "of the variance explained" in log and "distributed." not in log and "Traceback" not in log
    assert [each["version"] for each in featpipe.versions(tmp_path / "out")] == [1]


def test_schedules_as_people_type_them():
    for text, seconds in [("90s", 90), ("1h30m", 5400), (" 2 Hours ", 7200), ("1.5d", 129_600), ("5 mins 30 s", 330)]:
        assert schedule_of(None, text, None).interval.total_seconds() == seconds
    assert schedule_of("0 2 * * *", None, "Asia/Tokyo").timezone == "Asia/Tokyo"
    for arguments, message in [
        ((None, None, None), "either --cron"),
        (("0 2 * * *", "1h", None), "either --cron"),
        (("2 am", None, None), "not a minute, hour"),
        (("0 2 31 2 *", None, None), "that will come"),
        (("0 2 * * *", None, "Mars"), "no time zone"),
        ((None, "60", None), "such as 90s"),
        ((None, "1 month", None), "such as 90s"),
        ((None, "1s", None), "from 10 seconds"),
    ]:
        with pytest.raises(fc.InputError, match=message):
            schedule_of(*arguments)


def test_verify_names_damage_and_has_a_status_for_it(run_file, in_process, tmp_path):
    featpipe.run(file := run_file())
    assert in_process("verify", file).returncode == 0
    (tmp_path / "out" / "metrics.json").write_text("{}")
    damaged = in_process("verify", tmp_path / "out")
    assert damaged.returncode == 2 and "metrics.json" in damaged.stdout
    featpipe.run(file)
    assert in_process("verify", file, "--json").stdout == "[]\n"


@pytest.mark.slow
def test_a_failed_gate_has_its_own_status_and_an_operator_can_overrule_it(run_file, in_process, tmp_path):
    featpipe.run(run_file(more="[gate]"))
    file = run_file(more="[gate]\nmax_nonzeros = 1\nmax_error = 1e-9")
    failed = in_process("run", file, "--direct", "--workers", 1)
    assert failed.returncode == 3
    first, second, _, remedy = failed.stdout.splitlines()[-4:]
    assert first.startswith("Version 2 failed the gate, and is not published: its ") and second.startswith("Also, its ")
    assert "its non-zeros of 3" in first + second and remedy.endswith(f"featcore rollback {tmp_path / 'out'} 2")
    assert in_process("rollback", tmp_path / "out", 2).stdout == "Version 2 is the current one\n"
    assert in_process("versions", file).stdout.splitlines()[2].endswith("current, failed the gate")
    again = in_process("run", file)
    assert (again.returncode, again.stderr) == (0, "")  # it has started no Prefect server
    assert again.stdout.startswith("Nothing is new: version 2")


_CTRL_C_IN_A_FINALIZER = """
import signal, sys, time
import {module}
from featflows.cli.application import main

class Interrupted:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def interrupted(*arguments, original={module}.{function}, **more):
    Interrupted()
    time.sleep(1)
    return original(*arguments, **more)

signal.signal(signal.SIGINT, signal.default_int_handler)
{module}.{function} = interrupted
main(sys.argv[1:])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "module, function", [("featflows._schedule", "_checked_output"), ("prefect.runner", "Runner.start")]
)
def test_ctrl_c_stops_a_schedule_even_where_python_drops_exceptions(module, function, run_file, tmp_path):
    """Python drops what a signal's handler raises in a finalizer, and every import runs some."""
    program = _CTRL_C_IN_A_FINALIZER.format(module=module, function=function)
    command = [sys.executable, "-c", program, "serve", run_file(), "--cron", "0 0 1 1 *"]
    with Service(command, os.environ, tmp_path / "log") as serve:
        assert serve.process.wait(90) == 128 + signal.SIGINT
    assert serve.log.read_text().endswith("featcore: stopped\n")
    assert "Traceback" not in serve.log.read_text()


def test_a_schedule_is_told_as_it_could_be_typed():
    for typed, told in [("1h", "1h"), ("90 minutes", "1h30m"), ("1w", "7d"), ("1d10.5s", "1d10.5s")]:
        assert in_words(schedule_of(None, typed, None)) == f"every {told}"
    assert in_words(schedule_of("0 2 * * *", None, "UTC")) == "at 0 2 * * * (UTC)"


_SIGTERM_IN_A_HUNG_START = """
import asyncio, signal, sys
from prefect.runner import Runner
from featflows.cli.application import main

async def hang(self):
    signal.raise_signal(signal.SIGTERM)
    await asyncio.Event().wait()

Runner.__aenter__ = hang
main(sys.argv[1:])
"""


@pytest.mark.slow
def test_a_signal_stops_a_schedule_whose_runner_never_starts(run_file, tmp_path):
    command = [sys.executable, "-c", _SIGTERM_IN_A_HUNG_START, "serve", run_file(), "--cron", "0 0 1 1 *"]
    with Service(command, os.environ, tmp_path / "log") as serve:
        assert serve.process.wait(90) == 128 + signal.SIGTERM
    assert "Traceback" not in serve.log.read_text()
