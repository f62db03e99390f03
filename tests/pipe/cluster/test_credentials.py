"""Every cluster that featcore starts takes only its own client, and has no other port."""

import os
import socket
import ssl
import stat
import subprocess
from contextlib import ExitStack, suppress

import psutil
import pytest
import yaml
from distributed import Security

from featcore._torch import using_device
from featpipe._cluster import local_cluster
from featpipe._cluster.joining import join_scheduler
from featpipe._cluster.slurm import slurm_cluster
from featpipe._config import Slurm
from servers import DEPLOY, deployed, family_of, free_ports, listening, make_secrets, wait_until


def ports_of(pid):
    return {each.port for each in listening(family_of(pid))}


def named_ports(client):
    """The ports of the scheduler, the workers and their nannies."""
    workers = client.scheduler_info()["workers"]
    addresses = [client.scheduler.address, *workers, *filter(None, (each["nanny"] for each in workers.values()))]
    assert all(address.startswith("tls://127.0.0.1:") for address in addresses)
    return {int(address.rpartition(":")[2]) for address in addresses}


def answer(port, context=None):
    """What a port says to a request for a page. Dask's own protocol would speak first."""
    with socket.create_connection(("127.0.0.1", port), 30) as plain, suppress(ssl.SSLError, ConnectionError):
        with context.wrap_socket(plain) if context else plain as connection:
            if not context:
                connection.sendall(b"GET /sitemap.json HTTP/1.0\r\n\r\n")
            found = connection.recv(100)
        return b"" if found.startswith(b"\x15\x03") else found  # a TLS alert
    return b""


def assert_closed_to_others(client, ports):
    assert ports == named_ports(client)
    bare, foreign = ssl.create_default_context(), Security.temporary().get_connection_args("client")["ssl_context"]
    for context in (bare, foreign):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    own = client.security.get_connection_args("client")["ssl_context"]
    for port in ports:
        assert [answer(port, context) for context in (None, bare, foreign)] == [b""] * 3
        assert answer(port, own)


@pytest.mark.parametrize("processes", [None, pytest.param(1, marks=pytest.mark.slow)])
def test_a_local_cluster(processes, client):
    before = ports_of(os.getpid())
    with local_cluster(processes) as private:
        assert_closed_to_others(private, ports_of(os.getpid()) - before)
        assert private.security.tls_client_key != client.security.tls_client_key
        assert private.submit(abs, -1).result() == 1


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_slurms_jobs_and_their_key(device, tmp_path, monkeypatch):
    """With stand-ins for SLURM's two commands."""
    scripts = {
        "sbatch": '[ "$1" = --test-only ] && exit 0\ncp "$1" "$0.job"\n'
        'sh -c "$(sed \'/distributed.cli/s/^/exec /\' "$1")" >/dev/null 2>&1 &\necho $! | tee "$0.pid"',
        "scancel": 'kill "$1" 2>/dev/null || :',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    before, folder = ports_of(os.getpid()), tmp_path / "slurm"
    cores = 1 + (device == "cuda")
    slurm = Slurm(jobs=1, cores=cores, memory="2GB", interface=socket.if_indextoname(1), folder=str(folder))
    with using_device(device, here=False), slurm_cluster(slurm) as client:
        assert list(wait_until(client.nthreads).values()) == [cores]
        assert ("#SBATCH --gres=gpu:1" in (tmp_path / "sbatch.job").read_text()) == (device == "cuda")
        job = int((tmp_path / "sbatch.pid").read_text())
        assert_closed_to_others(client, ports_of(os.getpid()) - before | ports_of(job))
        assert sorted(stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")) == [0o600, 0o600, 0o700]
        assert "PRIVATE KEY" not in (tmp_path / "sbatch.job").read_text() + str(psutil.Process(job).cmdline())
    assert list(folder.iterdir()) == []


@pytest.mark.slow
def test_the_deployed_services_have_no_http_port_and_the_memory_that_they_are_given(tmp_path, monkeypatch):
    address = f"tls://127.0.0.1:{(port := free_ports(1)[0])}"
    monkeypatch.setenv("FEATCORE_TLS", str(make_secrets(tmp_path / "secrets")))
    variables = {"FEATCORE_SCHEDULER": address, "FEATCORE_WORKER_MEMORY": 2**31}
    with ExitStack() as stack:
        roles = ("dask-scheduler", "--port", port), ("dask-worker",)
        services = [stack.enter_context(deployed(role, tmp_path, *flags, **variables)) for role, *flags in roles]
        client = stack.enter_context(wait_until(lambda: join_scheduler(address)))
        wait_until(client.nthreads)
        assert_closed_to_others(client, set().union(*(ports_of(each.process.pid) for each in services)))
        assert [each["memory_limit"] for each in client.scheduler_info()["workers"].values()] == [2**31]


def test_compose_and_kubernetes_tell_a_worker_its_containers_limit():
    worker = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["dask-worker"]
    texts = worker["environment"]["FEATCORE_WORKER_MEMORY"], worker["deploy"]["resources"]["limits"]["memory"]
    for given, size in [({}, 2), ({"FEATCORE_WORKER_GIB": "6"}, 6)]:
        expanded = subprocess.check_output(["/bin/sh", "-c", f"echo {' '.join(texts)}"], env=given, text=True)
        assert expanded.split() == [f"{size}GiB", f"{size}g"]
    assert worker["environment"]["FEATCORE_SCHEDULER"] == "tls://dask-scheduler:8786"

    *_, deployment = yaml.safe_load_all((DEPLOY / "kubernetes" / "dask.yaml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    source = {"resourceFieldRef": {"resource": "limits.memory"}}
    assert container["env"] == [{"name": "FEATCORE_WORKER_MEMORY", "valueFrom": source}]
    assert container["resources"]["limits"]["memory"] == "2Gi"
