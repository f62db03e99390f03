from .comparing import compare
from .encoding import encode
from .event_table import events
from .explore import AtomSurvey, atom_stats, explore, survey_atom, top_examples
from .history import rollback, verify, versions
from .images import deblur, denoise, features, inpaint, maps
from .init import suggest
from .inspecting import inspect_path
from .patches import write_patches
from .reporting import report
from .rows import open_rows, write_rows

__all__ = [
    "AtomSurvey",
    "atom_stats",
    "compare",
    "deblur",
    "denoise",
    "encode",
    "events",
    "explore",
    "features",
    "inpaint",
    "inspect_path",
    "maps",
    "open_rows",
    "report",
    "rollback",
    "suggest",
    "survey_atom",
    "top_examples",
    "verify",
    "versions",
    "write_patches",
    "write_rows",
]
