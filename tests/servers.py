"""Real servers, each a process of its own, for the tests and the drills."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

DEPLOY = Path(__file__).parents[1] / "deploy"

COMMAND = [sys.executable, "-m", "featflows"]


def featcore(*arguments, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=os.environ | environment
    )


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_until(is_so, seconds=120):
    """Returns what it gave."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := is_so():
                return found
        time.sleep(0.05)
    raise TimeoutError(f"{is_so} did not come true")


def family_of(pid):
    return [(parent := psutil.Process(pid)), *parent.children(recursive=True)]


def survivors(processes, seconds=5):
    def alive():
        found = []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                found += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        return found

    with suppress(TimeoutError):
        wait_until(lambda: not alive(), seconds)
    return alive()


def listening(processes):
    return {each.laddr for p in processes for each in p.net_connections() if each.status == psutil.CONN_LISTEN}


class Service:
    """It starts at once. It can be killed, with its children, and started again."""

    def __init__(self, command, environment, log):
        self._command, self._environment, self.log = list(map(str, command)), environment, log
        self.start()

    def start(self):
        with open(self.log, "ab") as log:
            self.process = subprocess.Popen(
                self._command, env=self._environment, stdout=log, stderr=log, start_new_session=True
            )

    def kill(self):
        family = family_of(self.process.pid) if self.process.poll() is None else []
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()


class Minio(Service):
    """``variables`` are what a client needs. It has the bucket ``data``."""

    def __init__(self, home, host="127.0.0.1", inside=()):
        (port, console), key, secret = free_ports(2), secrets.token_hex(8), secrets.token_hex(16)
        (home / "store" / "data").mkdir(parents=True)
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://{host}:{port}",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "no_proxy": host,
        }
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off", "HOME": str(home)}
        keys = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_CI_CD": "on", "PATH": os.environ["PATH"]}
        addresses = "--address", f"{host}:{port}", "--console-address", f"127.0.0.1:{console}"
        super().__init__([*inside, "minio", "server", *addresses, home / "store"], quiet | keys, home / "minio.log")

    def start(self):
        self.log.write_text("")
        super().start()
        wait_until(lambda: "API:" in self.log.read_text())


def make_secrets(folder):
    """Returns the folder of certificates."""
    subprocess.run([DEPLOY / "make-secrets.sh", folder], check=True, capture_output=True)
    return folder / "tls"


def deployed(role, home, *flags, inside=(), **variables):
    """A service as ``deploy/start.sh`` starts it."""
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment = os.environ | path | {name: str(value) for name, value in variables.items()}
    return Service([*inside, DEPLOY / "start.sh", role, *flags], environment, home / f"{role}.log")
