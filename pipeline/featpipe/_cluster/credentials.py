"""Closing a cluster that featcore starts to all who lack its own certificate."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Security

from featpipe._cluster import no_http
from featpipe._cluster.requirements import WORKER_CONFIG

_ROLES = ("client", "scheduler", "worker")


def private_config() -> dict[str, Any]:
    """Return Dask's settings for such a cluster. An HTTP port has no pages for the moment that it is open."""
    config: dict[str, Any] = dict(WORKER_CONFIG)
    for server in ("distributed.scheduler", "distributed.worker"):
        config[f"{server}.http.routes"] = []
        config[f"{server}.preload"] = [*dask.config.get(f"{server}.preload"), no_http.__name__]
    return config


@contextmanager
def shared_credentials(shared: Path) -> Iterator[Security]:
    """Make a certificate for other machines, in a temporary folder of ``shared`` that only this user can open."""
    made = Security.temporary().get_tls_config_for_role("worker")
    with tempfile.TemporaryDirectory(prefix=".tls-", dir=shared.absolute()) as folder:
        files = {part: Path(folder, f"{part}.pem") for part in ("cert", "key")}
        for part, file in files.items():
            file.touch(0o600)
            file.write_text(made[part])
        paths = {f"tls_{role}_{part}": str(file) for role in _ROLES for part, file in files.items()}
        yield Security(require_encryption=True, tls_ca_file=str(files["cert"]), **paths)
