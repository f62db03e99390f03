"""The command, in real processes, with real Prefect servers and Dask clusters."""

import json
import os
import pty
import signal
import socket
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose

import featcore as fc
import featpipe
from featflows._server import private_server
from featpipe._cluster import joining
from featpipe._cluster.provider import cluster
from files import snapshot
from servers import COMMAND, family_of, featcore, listening, survivors


def certificates_of(client, folder):
    folder.mkdir()
    for name, part in {"ca.crt": "ca_file", "tls.crt": "cert", "tls.key": "key"}.items():
        (folder / name).write_text(client.security.get_tls_config_for_role("client")[part])
    return folder


def test_help_loads_nothing_heavy():
    done = featcore("--help", PYTHONPROFILEIMPORTTIME="1")
    assert all(command in done.stdout for command in ("demo", "init", "patches", "run", "encode", "inspect"))
    loaded = {line.rsplit("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "prefect", "dask", "pydantic"}


@pytest.mark.slow
def test_the_demo_learns_oriented_atoms(tmp_path):
    done = featcore("demo", "--output", tmp_path / "demo")
    assert done.returncode == 0, done.stderr
    assert "learning: done" in done.stderr and "\x1b" not in done.stderr
    atoms = fc.load(tmp_path / "demo").atoms.reshape(256, 12, 12)
    # An edge or a grating changes along one direction only, so its gradients' doubled angles agree.
    gradients = np.gradient(atoms, axis=1) + 1j * np.gradient(atoms, axis=2)
    coherence = np.abs((gradients**2).sum(axis=(1, 2))) / (np.abs(gradients) ** 2).sum(axis=(1, 2))
    assert np.median(coherence) > 0.6  # noise gives about 0.1
    assert featpipe.Settings.from_file(tmp_path / "demo" / "demo.toml").output == str(tmp_path / "demo")


@pytest.mark.slow
def test_the_same_bits_on_one_two_and_three_workers(run_file, tmp_path):
    models = set()
    for workers, threads in [(1, "4"), (2, "1"), (3, "2")]:
        file = run_file(600_000, 64, 96, output=f"out{workers}")
        done = featcore("run", file, "--direct", "--workers", workers, OMP_NUM_THREADS=threads)
        assert done.returncode == 0, done.stderr
        assert json.loads((tmp_path / f"out{workers}" / "metrics.json").read_text())["workers"] == workers
        models.add((tmp_path / f"out{workers}" / "model.safetensors").read_bytes())
    assert len(models) == 1


@pytest.mark.slow
def test_a_configured_server_and_a_given_scheduler_are_used_and_left_running(
    run_file, in_process, tmp_path, monkeypatch
):
    from prefect import get_client

    with private_server() as server, server.connected(), cluster() as workers:
        monkeypatch.setenv("FEATCORE_TLS", str(certificates_of(workers.client, tmp_path / "tls")))
        environment = {"PREFECT_API_URL": server.url, "PREFECT_API_AUTH_STRING": server._secret}
        arguments = "run", run_file(), "--scheduler", workers.client.scheduler.address
        done = in_process(*arguments)
        assert done.returncode == 0, done.stderr
        assert "starting a Prefect server" not in done.stderr

        np.save(tmp_path / "rows.npy", np.full((10, 12), np.nan))
        before, failed = snapshot(tmp_path), featcore(*arguments, **environment)
        assert failed.returncode == 2
        assert failed.stderr.splitlines()[-1].startswith(f"featcore: {tmp_path}/rows.npy has NaN in row 0")
        assert "Traceback" not in failed.stderr
        assert snapshot(tmp_path) == before

        assert workers.client.submit(abs, -1).result() == 1
        with get_client(sync_client=True) as prefect:
            assert {run.state_name for run in prefect.read_flow_runs()} == {"Completed", "Failed"}
            tasks = {run.name.split("-")[0] for run in prefect.read_task_runs() if run.state_name == "Completed"}
            (artifact,) = [each for each in prefect.read_artifacts() if each.type == "markdown"]
    explained = json.loads((tmp_path / "out" / "metrics.json").read_text())["held_out"]["explained_variance"]
    assert artifact.key.startswith("featcore-out-") and f"| Variance explained | {explained:.1%} |" in artifact.data
    assert tasks == {"whitening", "learning", "coding", "report", "publishing"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "status", "flags"),
    [
        (signal.SIGINT, 130, []),
        (signal.SIGTERM, 143, []),
        (signal.SIGKILL, -9, []),
        (signal.SIGTERM, 143, ["--direct"]),
        (signal.SIGHUP, 129, ["--direct"]),
    ],
    ids=str,
)
def test_a_stopped_run_leaves_no_process_and_no_model(number, status, flags, run_file, tmp_path, request):
    file = run_file(learner="max_epochs = 1e6\ntol = 0")
    before = signal.signal(signal.SIGHUP, lambda *_: None)  # under nohup, the run would inherit that it is ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, before))
    with subprocess.Popen(
        [*COMMAND, "run", file, "--workers", "1", *flags], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        try:
            assert any("learning: started" in line for line in run.stderr)
            family = family_of(run.pid)
            assert {each.ip for each in listening(family)} == {"127.0.0.1"}
            (os.killpg if number == signal.SIGINT or flags else os.kill)(run.pid, number)  # as a terminal does
            said = run.communicate(timeout=60)[1]
        finally:
            run.kill()
    assert run.returncode == status, said
    assert survivors(family) == []
    assert not (tmp_path / "out" / "model.safetensors").exists()
    assert "Traceback" not in said and "leaked" not in said
    if number != signal.SIGKILL:
        assert said == "featcore: stopped\n"
        assert os.listdir(tmp_path / "out") == [".featcore"]


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_then_encode_and_inspect_work(run_file, in_process, tmp_path):
    screen, terminal = pty.openpty()
    command = [*COMMAND, "run", run_file(), "--direct", "--workers", "1"]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert run.returncode == 0
    assert "━" in shown.decode() and "100%" in shown.decode()

    assert in_process("encode", tmp_path / "out", tmp_path / "rows.npy", "-o", tmp_path / "new.zarr").returncode == 0
    new, old = (featpipe.read_codes(path) for path in (tmp_path / "new.zarr", tmp_path / "out" / "codes.zarr"))
    assert_allclose(new.toarray(), old.toarray())
    assert "coder         OMP(n_nonzero=3)" in in_process("inspect", tmp_path / "out" / "model.safetensors").stdout
    about = json.loads(in_process("inspect", tmp_path / "new.zarr", "--json").stdout)
    assert about == {"kind": "codes", "rows": 3000, "atoms": 16, "model": fc.load(tmp_path / "out").id}


def test_init_prints_a_run_file_whose_patches_can_be_cut(photos, in_process, tmp_path):
    (tmp_path / "run.toml").write_text(in_process("init", photos).stdout)
    done = in_process("patches", tmp_path / "run.toml", "--workers", 1)
    assert done.stdout.startswith(f"15,476 patches of 64 values are in {tmp_path}/runs/photos/patches.zarr"), (
        done.stderr
    )


def test_a_refusal_is_one_line_and_status_2(run_file, in_process, tmp_path, monkeypatch):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setattr(joining, "_CONNECT_SECONDS", 1)
    file = run_file()
    (tmp_path / "typo.toml").write_text(file.read_text().replace("rows.npy", "[red]r\\u009bs"))
    with socket.socket() as closed:  # bound, so that nothing else can answer there
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for arguments, settings, message in [
            (["run", tmp_path / "typo.toml"], {}, "[red]r\\x9bs matches nothing"),
            (["run", file, "--workers", 1, "--scheduler", address], {}, "not both"),
            (["run", file, "--direct", "--scheduler", address], {}, "cannot reach a Dask scheduler"),
            (["run", file], {PREFECT_API_URL: f"http://{address}/api"}, "does not answer"),
            (["inspect", file], {}, "not a safetensors file"),
        ]:
            with temporary_settings(settings):
                done = in_process(*arguments)
            assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
            assert message in done.stderr
    assert not (tmp_path / "out").exists()


def test_advice_names_a_flag_only_if_the_command_has_it(in_process, tmp_path):
    fc.Model(np.eye(4), fc.OMP(1)).save(model := tmp_path / "model")
    np.savez(source := tmp_path / "set replace.npz", a=np.eye(4), b=np.ones((5, 4)))
    for command, output, advice in [
        ("features", "f.npz", "name one, such as --array 'b'"),
        ("encode", "c.zarr", "name one in the run file, such as array = 'b' (give that file as --run-file)"),
    ]:
        said = in_process(command, model, source, "-o", tmp_path / output).stderr
        assert said == f"featcore: {source} holds several arrays: a (4×4), b (5×4); {advice}\n"
