from .coding_pass import CodingTotals, code_all
from .outliers import usual_norms, warn_of_outliers
from .row_statistics import EDGES, TopActivations

__all__ = ["EDGES", "CodingTotals", "TopActivations", "code_all", "usual_norms", "warn_of_outliers"]
