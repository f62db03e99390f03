from .coding_pass import CodingTotals, code_all
from .row_statistics import EDGES, TopActivations

__all__ = ["EDGES", "CodingTotals", "TopActivations", "code_all"]
