from .errors import (
    AmbiguousFileError,
    ClusterClosedError,
    DamagedLineError,
    DamagedWorkError,
    LockLostError,
    MissingChunkError,
    OutputBusyError,
    SourceChangedError,
    UnfitWorkerError,
    WriteConflictError,
    as_damage,
    reporting_damage,
    reworded,
)
from .logger import log
from .phrases import abbreviate, as_text, shape_text

__all__ = [
    "AmbiguousFileError",
    "ClusterClosedError",
    "DamagedLineError",
    "DamagedWorkError",
    "LockLostError",
    "MissingChunkError",
    "OutputBusyError",
    "SourceChangedError",
    "UnfitWorkerError",
    "WriteConflictError",
    "abbreviate",
    "as_damage",
    "as_text",
    "log",
    "reporting_damage",
    "reworded",
    "shape_text",
]
