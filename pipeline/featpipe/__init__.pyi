from ._base import LockLostError, OutputBusyError, SourceChangedError, UnfitWorkerError
from ._commands import (
    denoise,
    encode,
    features,
    inpaint,
    maps,
    open_rows,
    report,
    rollback,
    verify,
    versions,
    write_patches,
    write_rows,
)
from ._config import ReadOptions, Settings
from ._data import Reader, StoredArray
from ._run import run
from ._storage import open_codes, read_codes, read_labels, read_origins

__all__ = [
    "LockLostError",
    "OutputBusyError",
    "ReadOptions",
    "Reader",
    "Settings",
    "SourceChangedError",
    "StoredArray",
    "UnfitWorkerError",
    "denoise",
    "encode",
    "features",
    "inpaint",
    "maps",
    "open_codes",
    "open_rows",
    "read_codes",
    "read_labels",
    "read_origins",
    "report",
    "rollback",
    "run",
    "verify",
    "versions",
    "write_patches",
    "write_rows",
]
