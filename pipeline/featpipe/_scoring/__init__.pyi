from .coding_pass import CodingTotals, PreparedModel, code_all
from .memory import coding_memory, piece_blocks
from .outliers import usual_norms, warn_of_outliers
from .row_statistics import EDGES, TopActivations

__all__ = [
    "EDGES",
    "CodingTotals",
    "PreparedModel",
    "TopActivations",
    "code_all",
    "coding_memory",
    "piece_blocks",
    "usual_norms",
    "warn_of_outliers",
]
