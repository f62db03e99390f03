"""A Dask preload that closes the HTTP port of a scheduler or a worker.

Dask opens one even without a dashboard, and it takes no certificate. ``deploy/start.sh`` names this module too.
"""

from typing import Any


def dask_setup(server: Any) -> None:
    server.http_server.stop()
