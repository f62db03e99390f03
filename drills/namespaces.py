"""A scheduler, two workers and the driver, each with a network and files of its own. It needs root."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from drills.common import Command, environment, photos_in, run_file, undisturbed
from tests.servers import Minio, deployed, make_secrets, wait_until

_MACHINES = ("store", "scheduler", "worker1", "worker2", "driver")
_HOSTS = {name: f"198.18.0.{number}" for number, name in enumerate(_MACHINES, 1)}

_UPLOAD = "import sys, s3fs; s3fs.S3FileSystem().put(sys.argv[1], 'data/photos', recursive=True)"
_RESULTS = "from tests.files import results_in; print(results_in('s3://data/out'))"
_WITHOUT_CERTIFICATE = """
import socket, ssl, sys
context = ssl.create_default_context(cafile=sys.argv[2])
context.check_hostname = False
print(context.wrap_socket(socket.create_connection((sys.argv[1], 8786), timeout=10)).recv(64))
"""


def _namespace(machine: str) -> str:
    return f"featcore-{os.getpid()}-{machine}"


def _on(machine: str) -> list[str]:
    return ["ip", "netns", "exec", _namespace(machine)]


@contextmanager
def _network() -> Iterator[None]:
    """The machines reach each other through a bridge, and nothing else."""

    def ip(machine: str, *arguments: str) -> None:
        subprocess.run(["ip", "-n", _namespace(machine), *arguments], check=True)

    with ExitStack() as stack:
        for machine in ("switch", *_MACHINES):
            subprocess.run(["ip", "netns", "add", _namespace(machine)], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", _namespace(machine)])
        ip("switch", "link", "add", "bridge0", "up", "type", "bridge")
        for machine, host in _HOSTS.items():
            ip("switch", "link", "add", machine, "type", "veth", "peer", "name", "eth0", "netns", _namespace(machine))
            ip("switch", "link", "set", machine, "master", "bridge0", "up")
            ip(machine, "address", "add", f"{host}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                ip(machine, "link", "set", link, "up")
        yield


def _python(*arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*_on("driver"), sys.executable, "-c", *map(str, arguments)], capture_output=True, text=True)


def run(home: Path) -> None:
    expected, tls, address = undisturbed(home)[0], make_secrets(home / "secrets"), f"tls://{_HOSTS['scheduler']}:8786"
    with ExitStack() as stack:
        stack.enter_context(_network())
        store = stack.enter_context(Minio(home, _HOSTS["store"], _on("store")))
        stack.enter_context(environment(store.variables))
        _python(_UPLOAD, photos_in(home)).check_returncode()
        for machine in _MACHINES[1:4]:
            shutil.copytree(tls, own := home / machine / "tls")
            # Its own folder hides the drill's, so it sees no file of the other machines.
            alone = [*_on(machine), "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"', own.parent, home]
            variables = {"FEATCORE_TLS": home / "tls", "FEATCORE_SCHEDULER": address, "TMPDIR": home}
            role = f"dask-{machine.rstrip('12')}"
            service = stack.enter_context(
                deployed(role, home, inside=alone, FEATCORE_HOST=_HOSTS[machine], **variables)
            )
        wait_until(lambda: service.log.read_text().count("Registered to") == 2)

        def command(output: object, *flags: object) -> Command:
            file = run_file(home, output, "s3://data/photos")
            return Command("run", file, "--direct", "--scheduler", address, *flags, inside=_on("driver"))

        done = command("s3://data/out", "--tls", tls).finish()
        assert _python(_RESULTS).stdout.strip() == str(expected)
        print(f"Over TLS and S3: the local model, codes and patches, in {done.seconds:.0f} s.")
        print("An output that the workers cannot see:", command(home / "out", "--tls", tls).finish(2).said[-1])
        print("No certificate:", command("s3://data/other").finish(2).said[-1])
        foreign = make_secrets(home / "foreign")
        print("Another authority's:", command("s3://data/other", "--tls", foreign).finish(2).said[-1])
        shutil.copy(tls / "ca.crt", foreign)
        print("One that it did not sign:", command("s3://data/other", "--tls", foreign).finish(2).said[-1])
        bare = _python(_WITHOUT_CERTIFICATE, _HOSTS["scheduler"], tls / "ca.crt")
        assert "CERTIFICATE_REQUIRED" in bare.stderr, bare
        print("A TLS connection without one:", bare.stderr.splitlines()[-1])
