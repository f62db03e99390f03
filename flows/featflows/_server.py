"""The Prefect server to report to: the configured one, or else a private one.

Prefect's own temporary server hangs on Ctrl-C and outlives SIGTERM. The private one has its own process
group, so only its parent stops it, and it ends by itself when the parent is killed.
"""

import asyncio
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from featcore._base import InputError, importing_much

_START_SECONDS = 180


class Server:
    def __init__(self, home: Path, schedules: bool) -> None:
        self._log, self._secret = home / "server.log", f"featcore:{secrets.token_hex(16)}"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        environment |= {
            "PREFECT_HOME": str(home),
            "PREFECT_SERVER_API_AUTH_STRING": self._secret,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
            "PREFECT_API_DATABASE_MIGRATE_ON_START": str(schedules),
        }
        # The socket is made here and handed down, so that no other program can take the port in between.
        with socket.create_server(("127.0.0.1", 0)) as listener, self._log.open("wb") as log:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(listener.fileno()), str(int(schedules))],
                env=environment,
                cwd=home,  # where no .env or prefect.toml of the user's applies
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Wait until the server answers, and point Prefect at it."""
        import httpx
        from prefect import settings

        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                httpx.get(f"{self.url}/health", timeout=1, trust_env=False).raise_for_status()
                break
            except httpx.HTTPError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    last = (self._log.read_text(errors="replace").strip().splitlines() or ["no message"])[-1]
                    raise OSError(f"the Prefect server did not start ({last}); --direct runs without one") from None
                time.sleep(0.05)
        os.environ["no_proxy"] = f"{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))},127.0.0.1".lstrip(",")
        changes: dict[Any, Any] = {
            settings.PREFECT_API_URL: self.url,
            settings.PREFECT_API_AUTH_STRING: self._secret,
            settings.PREFECT_LOGGING_TO_API_ENABLED: False,  # its database is thrown away
        }
        with settings.temporary_settings(changes):
            yield

    def stop(self) -> None:
        self._process.kill()  # it holds nothing that is worth a graceful end
        self._process.communicate()


@contextmanager
def private_server(schedules: bool = False) -> Iterator[Server]:
    """Start a private server in the background, so that the caller can do other slow things before it connects."""
    with tempfile.TemporaryDirectory(prefix="featcore-prefect-", ignore_cleanup_errors=True) as home:
        server = Server(Path(home), schedules)
        try:
            yield server
        finally:
            server.stop()


def configured_url() -> str | None:
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


@contextmanager
def prefect_server(schedules: bool = False) -> Iterator[None]:
    from prefect import get_client

    if url := configured_url():
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                way_out = "" if schedules else "; --direct runs without it"
                raise InputError(f"Prefect is configured for {url}, which does not answer ({error}){way_out}")
        yield
        return
    with private_server(schedules) as server:
        import featflows.flow  # noqa: F401  (seconds of importing, while the server starts)

        with server.connected():
            yield


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)
    os._exit(1)


async def _create_tables() -> None:
    """Make an empty database in one go. Prefect would replay its migrations, which takes as long as all its imports."""
    from prefect.server.database import provide_database_interface

    database = provide_database_interface()
    for table in database.Base.metadata.tables.values():  # the models declare some indexes twice
        table.indexes = set(
            {index.name: index for index in sorted(table.indexes, key=lambda each: each.unique)}.values()
        )
    async with (engine := await database.engine()).begin() as connection:
        await connection.run_sync(database.Base.metadata.create_all)
    await engine.dispose()


def _serve(listener: int, schedules: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with importing_much():
        import uvicorn
        from prefect.server.api.server import create_app

        if not schedules:
            asyncio.run(_create_tables())
        server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=not schedules), log_level="warning"))
    server.run(sockets=[socket.socket(fileno=listener)])


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
