"""What a worker must have to give the driver's results: the same code, and a view of the same files."""

import hashlib
import sys
import uuid
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import featcore
from featcore import _files
from featcore._base import InputError
from featpipe._base import UnfitWorkerError, reworded
from featpipe._cluster.forking import MALLOC_SETTINGS

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "zarr", "dask", "distributed")

WORKER_CONFIG = {
    **{f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in MALLOC_SETTINGS.items()},
    # It samples with sys._current_frames, which can deadlock Python 3.11 if the garbage collector runs inside it.
    "distributed.worker.profile.enabled": False,
    # At Dask's own pace, watching themselves takes a tenth of a core from a scheduler and two workers.
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "2s",
}


@cache
def packages() -> dict[str, str]:
    """Return this process's package versions.

    Two checkouts may share a number, so featcore's source has a digest too.
    """
    source = hashlib.sha256()
    for folder in (Path(featcore.__file__).parent, Path(__file__).parents[1]):
        for file in sorted([*folder.rglob("[!.]*.py"), *folder.rglob("__init__.pyi")]):
            source.update(file.read_bytes())
    ours = {"featcore": featcore.__version__, "featcore source": source.hexdigest()[:12]}
    return {"Python": "{}.{}".format(*sys.version_info), **ours, **{name: version(name) for name in _LIBRARIES}}


@dataclass(frozen=True)
class WorkerRequirements:
    paths: tuple[str, ...]
    versions: tuple[tuple[str, str], ...]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @lru_cache(maxsize=4)  # noqa: B019  (by value, so that a worker checks once for each run)
    def check_here(self, address: str) -> None:
        for name, wanted in self.versions:
            if (found := packages().get(name) or installed_version(name)) != wanted:
                raise UnfitWorkerError(address, f"has {name} {found}, and this is {name} {wanted}")
        for path in self.paths:
            try:
                if _files.kind_of(path):
                    continue
                reason = ""
            except (InputError, PermissionError) as error:
                reason = f" ({error})"
            except ConnectionError as error:
                raise reworded(error, f"the worker at {address} {error}") from None
            fix = (
                "give each worker the store's credentials"
                if _files.is_url(path)
                else "put it on a file system that all share"
            )
            raise UnfitWorkerError(address, f"cannot see {path}{reason}; {fix}")


def installed_version(name: str) -> str | None:
    """Return a package's version in this process, or None if it is not installed."""
    try:
        return version(name)
    except PackageNotFoundError:
        return None
