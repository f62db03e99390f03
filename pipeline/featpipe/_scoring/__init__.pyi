from .coding_pass import CodingTotals, PreparedModel, atom_usage, code_all
from .memory import coding_memory, piece_blocks
from .outliers import usual_norms, warn_of_outliers
from .row_statistics import EDGES, TopActivations
from .signal_pass import SignalPart, SignalTotals, code_signals, coded_parts, signal_tasks
from .tile_scores import TileTotals, score_tiles, tile_sample

__all__ = [
    "EDGES",
    "CodingTotals",
    "PreparedModel",
    "SignalPart",
    "SignalTotals",
    "TileTotals",
    "TopActivations",
    "atom_usage",
    "code_all",
    "code_signals",
    "coded_parts",
    "coding_memory",
    "piece_blocks",
    "score_tiles",
    "signal_tasks",
    "tile_sample",
    "usual_norms",
    "warn_of_outliers",
]
