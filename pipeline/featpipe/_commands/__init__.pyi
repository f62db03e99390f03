from .encoding import encode
from .history import rollback, verify, versions
from .images import denoise, features, inpaint, maps
from .init import suggest
from .inspecting import inspect_path
from .patches import write_patches
from .reporting import report
from .rows import open_rows, write_rows

__all__ = [
    "denoise",
    "encode",
    "features",
    "inpaint",
    "inspect_path",
    "maps",
    "open_rows",
    "report",
    "rollback",
    "suggest",
    "verify",
    "versions",
    "write_patches",
    "write_rows",
]
